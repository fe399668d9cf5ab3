//! Hides secrets in command lines, because traces get shared.
//!
//! An argument may itself be a shell line, a URL or JSON, so the same scan runs over words within arguments.

const MASK: &str = "***";
/// A name is a secret's when its last word is one of these: `--hf-token` is, `--max-tokens` and `--token-file` are not.
const SECRET_WORDS: &[&str] = &[
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "pwd",
    "secret",
    "sig",
    "signature",
    "token",
];
/// Endings that need no word break before them, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &["apikey", "password", "secret", "token"];
/// What comes between an `Authorization` header's name and its secret.
const SCHEMES: &[&str] = &["basic", "bearer", "token"];
const TOKEN_PREFIXES: &[&str] = &[
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "nvapi-",
    "sk-",
    "xoxb-",
    "xoxp-",
];
const SHORTEST_TOKEN: usize = 20;

pub fn mask<'a>(command: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let mut after_secret_option = false;
    let mask_argument = |argument| {
        let argument = String::from_utf8_lossy(argument);
        let hidden = after_secret_option && !argument.starts_with("--");
        after_secret_option = argument.starts_with('-') && argument.chars().all(in_name) && names_secret(&argument);
        if hidden { MASK.to_owned() } else { mask_within(&mask_url_credentials(&argument)) }
    };
    command.into_iter().map(mask_argument).collect()
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn is_any(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn names_secret(name: &str) -> bool {
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    let last_hump = &last[last.rfind(|c: char| c.is_ascii_uppercase()).unwrap_or(0)..];
    let ends_in = |ending: &&str| last[last.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending);
    is_any(last, SECRET_WORDS) || is_any(last_hump, SECRET_WORDS) || SECRET_ENDINGS.iter().any(ends_in)
}

fn looks_like_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit())
}

fn mask_url_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = &part[..part.find(['/', ' ', '"', '\'']).unwrap_or(part.len())];
        masked.extend(authority.rfind('@').map_or(["://", "", part], |at| ["://", MASK, &part[at..]]));
    }
    masked
}

fn mask_within(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(in_name) {
        masked += &rest[..start];
        let starts_argument = masked.is_empty();
        let (word, after) = rest[start..].split_at(rest[start..].find(|c| !in_name(c)).unwrap_or(rest.len() - start));
        masked += if looks_like_token(word) { MASK } else { word };
        rest = after;
        if let Some(value) = value_of_secret(word, after) {
            let lead = &after[..after.len() - value.len()];
            masked.extend([lead, MASK]);
            // `--password=two words` is all value, but `TOKEN=x python train.py` is a shell line.
            let whole = starts_argument && word.starts_with('-');
            let end = match lead.chars().last() {
                _ if whole => None,
                Some(quote @ ('"' | '\'')) => value.find(quote),
                _ => value.find([' ', '\t', '\n', '"', '\'', '&', ';']),
            };
            rest = &value[end.unwrap_or(value.len())..];
        }
    }
    masked + rest
}

/// The text from where a secret starts, if `name` and what comes `after` it introduce one.
fn value_of_secret<'a>(name: &str, after: &'a str) -> Option<&'a str> {
    let takes_next_word = name.eq_ignore_ascii_case("bearer") || (name.starts_with('-') && names_secret(name));
    let value = match after.trim_start_matches(['"', '\'']).trim_start().strip_prefix(['=', ':']) {
        Some(value) if names_secret(name) => value,
        None if takes_next_word && after.starts_with(' ') => after,
        _ => return None,
    };
    let value = value.trim_start().trim_start_matches(['"', '\'']);
    let value = value.split_once(' ').filter(|(scheme, _)| is_any(scheme, SCHEMES)).map_or(value, |(_, secret)| secret);
    (!value.is_empty() && !value.starts_with("--")).then_some(value)
}

#[cfg(test)]
mod tests {
    fn masked(command: &str) -> String {
        super::mask(command.split('|').map(str::as_bytes)).join("|")
    }

    #[test]
    fn secrets_are_hidden() {
        for (command, expected) in [
            ("serve|--api-key|hunter2|--port|80", "serve|--api-key|***|--port|80"),
            ("--hf_token=two words|wandb.apiKey=x", "--hf_token=***|wandb.apiKey=***"),
            ("sh|-c|PGPASSWORD='a b' run --token x && ls", "sh|-c|PGPASSWORD='***' run --token *** && ls"),
            ("s3://me:p@ss@host/a@b?sig=abc&x=1", "s3://***@host/a@b?sig=***&x=1"),
            ("-H|Authorization: Bearer abc.def", "-H|Authorization: Bearer ***"),
            (r#"{"secret": "é x", "n": 1}"#, r#"{"secret": "***", "n": 1}"#),
            ("login|hf_0123456789abcdefABCDEF", "login|***"),
        ] {
            assert_eq!(masked(command), expected);
        }
    }

    #[test]
    fn ordinary_arguments_are_kept() {
        for command in [
            "train.py|--max-tokens|128|--tokenizer=gpt2|--token-file|/etc/t|--monkey=1",
            "--use-auth-token|--lr|0.1|hf_transformers_generate.py",
            "ptxas|--gpu-name=sm_90a|/tmp/key/é.ptx|-o|http://host/a.cubin|",
        ] {
            assert_eq!(masked(command), command);
        }
    }
}
