//! Runs the `console` examples of the README and of `docs/`, and compares what they print.
//!
//! Each block is a bash script of its `$ ` lines, in a folder that holds the samples and lasts for the page. In the
//! output, `...` stands for the rest of a line, or alone for any lines. A block marked `console timed` may differ
//! in its figures. A command must fail exactly if its output is shown with an `error:`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ELLIPSIS: &str = "...";

#[derive(Default)]
struct Example<'a> {
    /// Each command, with the lines that it prints.
    steps: Vec<(String, Vec<&'a str>)>,
    is_timed: bool,
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let (mut examples, mut lines) = (Vec::new(), page.lines());
    while let Some(marks) = lines.find_map(|line| line.strip_prefix("```console")) {
        let mut example = Example { is_timed: marks.contains("timed"), ..Example::default() };
        for line in lines.by_ref().take_while(|&line| line != "```") {
            match (line.strip_prefix("$ "), example.steps.last_mut()) {
                (Some(command), _) => example.steps.push((command.into(), Vec::new())),
                (None, Some((command, _))) if command.ends_with('\\') => command.extend(["\n", line]),
                (None, step) => step.unwrap().1.push(line),
            }
        }
        examples.push(example);
    }
    examples
}

impl Example<'_> {
    fn script(&self) -> String {
        // The README's `cargo run --release -- ARGUMENTS` is the program that is built already.
        let mut script = String::from("exec 2>&1\ncargo() { [ $1 = run ] && shift 3 && devx \"$@\"; }\n");
        for (command, output) in &self.steps {
            let test = if output.iter().any(|line| line.starts_with("error:")) { "!=" } else { "=" };
            script.extend([command, "\n[ $? ", test, " 0 ] || exit 1\n"]);
        }
        script + "wait\n"
    }

    /// Its words, one space apart.
    fn normal(&self, line: &str) -> String {
        let is_figure = |word: &&str| {
            let word = word.trim_end_matches(',');
            word.chars().all(|c| c.is_ascii_digit() || ",.".contains(c)) && word != ELLIPSIS
                || ["ns", "µs", "ms"].contains(&word)
        };
        line.split_whitespace()
            .filter(|word| !(self.is_timed && is_figure(word)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn is_shown_by(&self, printed: &str) -> bool {
        let shown: Vec<_> =
            self.steps.iter().flat_map(|(_, output)| output).map(|it| self.normal(it)).collect();
        fits(&shown, &Vec::from_iter(printed.lines().map(|line| self.normal(line))))
    }
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match (shown, printed) {
        ([first, rest @ ..], _) if first == ELLIPSIS => {
            (0..=printed.len()).any(|at| fits(rest, &printed[at..]))
        }
        ([first, rest @ ..], [line, later @ ..]) => {
            first.strip_suffix(ELLIPSIS).map_or(first == line, |start| line.starts_with(start))
                && fits(rest, later)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn every_example_prints_what_is_shown() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let programs = Path::new(env!("CARGO_BIN_EXE_devx")).parent().unwrap();
    let search_path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let pages = files(&package.join("..")).chain(files(&package.join("../docs")));
    let (mut count, mut failures) = (0, Vec::new());
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let folder = tempfile::tempdir().unwrap();
        for sample in files(&package.join("tests/samples")) {
            fs::copy(&sample, folder.path().join(sample.file_name().unwrap())).unwrap();
        }
        for example in examples(&fs::read_to_string(&page).unwrap()) {
            let mut shell = Command::new("bash");
            shell.args(["-c", &example.script()]).current_dir(&folder).env_clear();
            let output = shell.env("PATH", &search_path).env("SYSFS_PATH", "/nonexistent").output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            if !output.status.success() || !example.is_shown_by(&printed) {
                failures.push(format!(
                    "{}: `{}` ({}):\n{printed}",
                    page.display(),
                    example.steps[0].0,
                    output.status
                ));
            }
            count += 1;
        }
    }
    assert!(count > 10 && failures.is_empty(), "of {count} examples:\n{}", failures.join("\n"));
}

#[test]
fn an_example_that_differs_is_noticed() {
    let [exact, timed] =
        &examples("```console\n$ a\nx 1\n...\ny ...\n```\n```console timed\n$ b\np50 1.5 µs ok\n```")[..]
    else {
        panic!("not two examples")
    };
    assert!(exact.is_shown_by("x  1\nmore\ny z") && timed.is_shown_by("p50 1,200 ns ok"));
    assert!(
        !exact.is_shown_by("x 2\ny z")
            && !exact.is_shown_by("x 1\ny z\nmore")
            && !timed.is_shown_by("p50 1 ns bad")
    );
}
