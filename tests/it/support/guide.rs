//! Reads what a page of the docs tells its reader to do.

use std::fs;
use std::path::Path;

use super::repository;

/// Saves each block that follows a line which ends with a file's name. Gives each command of a `console` block, with the
/// lines that it is shown to print.
pub fn guide(page: &str, dir: &Path, mut run: impl FnMut(&str, &[&str])) -> usize {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let (parts, mut commands) = (Vec::from_iter(page.split("```")), 0);
    for [before, block] in parts.as_chunks().0 {
        let (language, text) = block.split_once('\n').unwrap();
        if let Some((_, file)) = before.trim_end().strip_suffix("`:").and_then(|line| line.rsplit_once('`')) {
            fs::write(dir.join(file), text).unwrap();
        }
        for step in format!("\n{text}").split("\n$ ").skip(1).filter(|_| language == "console") {
            let lines = Vec::from_iter(step.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
            run(&lines[0], &Vec::from_iter(lines[1..].iter().map(String::as_str)));
            commands += 1;
        }
    }
    commands
}
