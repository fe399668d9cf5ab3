//! What happens to a finding between a rule and the report, once for all rules.
