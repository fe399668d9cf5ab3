//! The command that runs a crashed program again on the copies of its input.

use std::path::Path;

use graphwatch_protos::compilers::{OUTPUT_OPTIONS, file_in};
use graphwatch_protos::trace::Invocation;

use crate::escape::{shell_command, shell_word};

pub fn notes(invocation: &Invocation) -> Vec<String> {
    let cut = if invocation.truncated { " ..." } else { "" };
    let command =
        (!invocation.command.is_empty()).then(|| format!("command: {}{cut}", shell_command(&invocation.command)));
    let unkept = invocation.kept_inputs.iter().filter(|input| input.copy.is_empty());
    let unkept = unkept.map(|input| format!("{} was too large to keep, or could not be copied", input.original));
    command
        .into_iter()
        .chain(unkept)
        .chain(command_on_copies(invocation).map(|line| format!("reproduce: {line}")))
        .collect()
}

pub fn is_possible(invocation: &Invocation) -> bool {
    command_on_copies(invocation).is_some()
}

fn command_on_copies(invocation: &Invocation) -> Option<String> {
    let kept = || invocation.kept_inputs.iter().filter(|input| !input.copy.is_empty());
    let folder = Path::new(&kept().next().filter(|_| !invocation.truncated)?.copy).parent()?;
    let mut words = invocation.command.clone();
    for (word, before) in words.iter_mut().skip(1).zip(&invocation.command) {
        let (lead, path) = file_in(word);
        // The output's folder may be gone too, and if it is not, what is there should stay.
        let is_output = [before, lead.trim_end_matches('=')].iter().any(|option| OUTPUT_OPTIONS.contains(option));
        if let Some(name) = Path::new(path).file_name().filter(|_| is_output && !path.starts_with("/dev/null")) {
            *word = format!("{lead}{}", folder.join(name).display());
        } else if let Some(input) = kept().find(|input| input.original == path) {
            *word = format!("{lead}{}", input.copy);
        }
    }
    let command = shell_command(&words);
    // Compilers are often run in a temporary folder.
    let still_there = Path::new(&invocation.directory).is_dir();
    Some(if still_there { format!("cd {} && {command}", shell_word(&invocation.directory)) } else { command })
}

#[cfg(test)]
mod tests {
    use graphwatch_protos::trace::KeptInput;

    use super::*;

    #[test]
    fn inputs_and_outputs_move_to_the_kept_folder() {
        let kept = |original: &str, copy: &str| KeptInput { original: original.into(), copy: copy.into() };
        let invocation = Invocation {
            command: ["ptxas", "a $(b).ptx", "@/t/args", "-o", "/t/a.o", "--output-file=/t/b.o", "-O3"]
                .map(Into::into)
                .into(),
            kept_inputs: vec![kept("a $(b).ptx", "/k/a $(b).ptx"), kept("/t/args", "/k/args")],
            ..Invocation::default()
        };
        let expected = "ptxas '/k/a $(b).ptx' @/k/args -o /k/a.o --output-file=/k/b.o -O3";
        assert_eq!(command_on_copies(&invocation).as_deref(), Some(expected));
    }
}
