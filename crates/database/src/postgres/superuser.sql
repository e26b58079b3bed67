-- What fixtures need a superuser for, limited to the caller's own tables. The gate rewrites their statements into calls.
-- In pg_catalog, which the tests cannot change and which dumps and schema comparisons leave out.
-- Nothing here evaluates an expression of the tests': validating a key is left to their own role.

CREATE FUNCTION pg_catalog.contain_tests_owns(relation regclass) RETURNS boolean LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_class WHERE oid = relation AND pg_has_role(session_user, relowner, 'USAGE'))
$$;

CREATE PROCEDURE pg_catalog.contain_tests_switch_triggers(relation regclass, is_only boolean, is_on boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF contain_tests_owns(relation) THEN
        EXECUTE format('ALTER TABLE %s %s %s TRIGGER ALL',
            CASE WHEN is_only THEN 'ONLY' END, relation, CASE WHEN is_on THEN 'ENABLE' ELSE 'DISABLE' END);
    -- Rails names every table, and so an extension's too, such as spatial_ref_sys.
    ELSIF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', relation);
    END IF;
END $$;

CREATE FUNCTION pg_catalog.contain_tests_unvalidate(key oid) RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pg_constraint SET convalidated = false WHERE oid = key AND contype = 'f' AND contain_tests_owns(conrelid)
$$;
