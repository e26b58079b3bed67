AllCops: { TargetRubyVersion: 2.7, NewCops: enable, SuggestExtensions: false }
# `#:` begins a signature in RBS.
Layout/LeadingCommentSpace: { Enabled: false }
# The library with the long names would have to be required.
Style/SpecialGlobalVars: { EnforcedStyle: use_perl_names }
Metrics/AbcSize: { Max: 26 }
Metrics/CyclomaticComplexity: { Max: 12 }
Metrics/PerceivedComplexity: { Max: 12 }
