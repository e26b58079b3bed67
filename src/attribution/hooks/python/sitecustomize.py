"""Starts the hook of contain-tests, then the sitecustomize that this file replaces or shadows."""

import marshal
import sys

REPLACED = ""

if "_contain_tests" not in sys.modules:
    try:
        sys.modules["_contain_tests"] = hook = type(sys)("_contain_tests")
        try:
            with open(f"/.contain-tests/run/python-{sys.hexversion}-__init__", "rb") as file:
                code = marshal.loads(file.read())
        except Exception:
            with open("/.contain-tests/python/__init__.py", "rb") as file:
                code = compile(file.read(), "<contain-tests>", "exec")
        exec(code, vars(hook))
    except Exception:
        pass

if __name__ == "sitecustomize":
    finders, here = sys.modules["_frozen_importlib_external"], __file__.rpartition("/")[0]
    if REPLACED:
        spec = finders.spec_from_file_location(__name__, loader=finders.SourceFileLoader(__name__, REPLACED))
    else:
        spec = here in sys.path and finders.PathFinder.find_spec(__name__, sys.path[sys.path.index(here) + 1 :])
    if spec and spec.origin and spec.origin != __file__:
        sys.modules[__name__] = sys.modules["_frozen_importlib"].module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])
