rules:
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions, and this one in the examples, may be named by a tag.
        actions/*: ref-pin
        org/contain-tests: ref-pin
        org/contain-tests/publish: ref-pin
        "*": hash-pin
