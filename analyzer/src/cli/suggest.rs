//! Matches a typed name against the valid ones, forgiving letter case and `_` for `-`.

fn normalized(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = normalized(typed);
    let likeness = |name: &str| {
        let name = normalized(name);
        strsim::normalized_damerau_levenshtein(&typed, &name) + f64::from(u8::from(name.contains(&typed)))
    };
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The valid name that `typed` spells, or a message that offers the nearest. `kind` says what is being named.
pub fn resolve<'a>(
    kind: &str,
    typed: &str,
    valid: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<&'a str, String> {
    let same = valid.clone().into_iter().find(|name| normalized(name) == normalized(typed));
    same.ok_or_else(|| match nearest(typed, valid) {
        Some(name) => format!("there is no {kind} `{typed}`; the nearest is `{name}`"),
        None => format!("there is no {kind} `{typed}`"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: [&str; 3] = ["use-after-replay", "graph-use-after-free", "crash"];

    #[test]
    fn case_and_underscores_do_not_matter() {
        assert_eq!(resolve("rule", "Use_After_Replay", RULES), Ok("use-after-replay"));
    }

    #[test]
    fn a_typo_or_a_part_of_a_name_leads_to_the_name() {
        assert_eq!(nearest("carsh", RULES), Some("crash"));
        assert_eq!(nearest("use-after-free", RULES), Some("graph-use-after-free"));
    }
}
