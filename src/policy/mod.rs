//! What a run may do: the policy file, the options, and the decisions that follow from them.
