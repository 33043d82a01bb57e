//! Checks that imports go one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each top-level module may import only from those before it.
const LAYERS: &str =
    "error simd memory random luck sorting ratio run model generate importance accumulate control interval bindings";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("rust")
}

/// The files in `folder`, by the name of their module.
fn entries(folder: &Path) -> BTreeMap<String, PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let modules = paths.filter(|path| path.is_dir() || path.extension().is_some_and(|it| it == "rs"));
    modules.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path)).collect()
}

/// A file without its comments and tests.
fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|&line| line != "mod tests {");
    lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that follows `prefix`, alone or in braces.
fn imports<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        names.extend(words(rest).next());
        let mut depth = 0;
        for (i, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && letter == ',' {
                names.extend(words(rest[i..].split('}').next().unwrap()).next());
            }
        }
    }
    names
}

#[test]
fn modules_import_only_from_lower_layers() {
    let layer = |name: &str| words(LAYERS).position(|it| it == name).unwrap_or_else(|| panic!("{name} is in no layer"));
    for (module, path) in entries(&root()).into_iter().filter(|(name, _)| name != "lib" && name != "layers") {
        let files = if path.is_dir() { entries(&path).into_values().collect() } else { vec![path] };
        for file in files {
            for imported in imports(&code(&file), "crate::") {
                assert!(layer(imported) <= layer(&module), "{} imports {imported}", file.display());
            }
        }
    }
}

#[test]
fn the_files_of_a_module_form_no_circle() {
    for (module, folder) in entries(&root()).into_iter().filter(|(_, path)| path.is_dir()) {
        let (files, index) = (entries(&folder), code(&folder.join("mod.rs")));
        // A name is a file, or is re-exported from one, or else belongs to mod.rs, which needs them all.
        let home = |name: &str| {
            let exports = index.split("pub use ").skip(1).map(|rest| rest.split(';').next().unwrap());
            let file = exports.filter(|path| words(path).any(|word| word == name)).find_map(|path| words(path).next());
            if files.contains_key(name) { name } else { file.unwrap_or("mod") }.to_owned()
        };
        let needs = |name: &str| match name {
            "mod" => files.keys().filter(|file| *file != "mod").cloned().collect(),
            _ => {
                let code = code(&files[name]);
                let paths = [imports(&code, "super::"), imports(&code, &format!("crate::{module}::"))];
                paths.concat().into_iter().map(home).collect()
            }
        };
        let mut left: BTreeMap<&str, BTreeSet<String>> =
            files.keys().map(|name| (name.as_str(), needs(name))).collect();
        while let Some((&free, _)) =
            left.iter().find(|(_, needs)| needs.iter().all(|it| !left.contains_key(it.as_str())))
        {
            left.remove(free);
        }
        assert!(left.is_empty(), "there is a circle among these files of {module}: {left:?}");
    }
}
