//! Which module of a crate uses which, read from its source.
//!
//! It goes by tokens, so a path inside a macro counts and one in a comment does not. A re-export of
//! a child's item is not a use: a path through it is followed to the module that defines the item.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The names from the crate's root down.
pub(super) type Module = Vec<String>;

#[derive(Default)]
pub(super) struct Crate {
    /// Each file's module, and the identifiers in it.
    pub(super) files: BTreeMap<Module, BTreeSet<String>>,
    /// The paths that each file uses, from the root.
    paths: Vec<(Module, Module)>,
    reexports: BTreeMap<Module, Module>,
}

impl Crate {
    pub(super) fn read(source: &Path) -> Self {
        let mut files = Vec::new();
        read_folder(source, "", &mut files);
        Self::of(&files)
    }

    /// Each file's module, as `a::b`, and its text.
    pub(super) fn of(files: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let module = |name: &str| Module::from_iter(name.split_terminator("::").map(String::from));
        let mut found = Self::default();
        for (name, _) in files {
            found.files.insert(module(name.as_ref()), BTreeSet::new());
        }
        for (name, text) in files {
            let file = module(name.as_ref());
            found.scan(&file, &file, text.as_ref().parse().expect("the source is Rust"));
        }
        found
    }

    /// Each file, and another whose items it uses.
    pub(super) fn uses(&self) -> BTreeSet<(Module, Module)> {
        let uses = self.paths.iter().map(|(file, path)| (file.clone(), self.definer(path)));
        // An exported macro stands in the root, wherever it is defined.
        uses.filter(|(file, used)| file != used && !used.is_empty()).collect()
    }

    fn definer(&self, path: &[String]) -> Module {
        let depth =
            (0..=path.len()).rfind(|&depth| self.files.contains_key(&path[..depth])).unwrap_or(0);
        match path.get(..=depth).and_then(|item| self.reexports.get(item)) {
            Some(source) => self.definer(&[source, &path[depth + 1..]].concat()),
            None => path[..depth].to_vec(),
        }
    }

    /// `scope` is `file`, or a module that is written out inside it.
    fn scan(&mut self, file: &Module, scope: &Module, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let (mut at, mut is_public) = (0, false);
        while let Some(token) = tokens.get(at) {
            let word = token.to_string();
            match (token, &tokens[at + 1..]) {
                (TokenTree::Ident(_), [name, TokenTree::Group(body), ..]) if word == "mod" => {
                    self.scan(file, &[&scope[..], &[name.to_string()]].concat(), body.stream());
                    at += 2;
                }
                (TokenTree::Ident(_), [TokenTree::Punct(colon), ..]) if colon.as_char() == ':' => {
                    let is_reexport = is_public && at > 0 && tokens[at - 1].to_string() == "use";
                    let (paths, length) = path_tree(&tokens[at..]);
                    for path in paths {
                        self.note(file, scope, &path, is_reexport);
                    }
                    at += length - 1;
                }
                (TokenTree::Group(group), _) => self.scan(file, scope, group.stream()),
                (TokenTree::Ident(_), _) => {
                    self.note(file, scope, std::slice::from_ref(&word), false)
                }
                _ => {}
            }
            is_public = word == "pub" || (is_public && word != ";" && !word.starts_with('{'));
            at += 1;
        }
    }

    fn note(&mut self, file: &Module, scope: &Module, path: &[String], is_reexport: bool) {
        self.files.get_mut(file).unwrap().extend(path.iter().cloned());
        let mut absolute = scope.clone();
        let is_child = self.files.contains_key(&[scope, &path[..1]].concat());
        if path.len() < 2 || !(is_child || ["crate", "super", "self"].contains(&path[0].as_str())) {
            return;
        }
        for name in path {
            match name.as_str() {
                "crate" => absolute.clear(),
                "super" => _ = absolute.pop(),
                "self" => {}
                _ => absolute.push(name.clone()),
            }
        }
        match absolute.last() {
            Some(name) if is_reexport && is_child => {
                self.reexports.insert([&scope[..], std::slice::from_ref(name)].concat(), absolute);
            }
            _ => self.paths.push((file.clone(), absolute)),
        }
    }
}

/// The paths in `a::b::{c, d::e}` at the start of `tokens`, and how many tokens that is.
fn path_tree(tokens: &[TokenTree]) -> (Vec<Vec<String>>, usize) {
    let is_colon = |token: &TokenTree| token.to_string() == ":";
    match tokens {
        [TokenTree::Ident(name), one, other, rest @ ..] if is_colon(one) && is_colon(other) => {
            let (tails, length) = path_tree(rest);
            let paths = tails.into_iter().map(|tail| [vec![name.to_string()], tail].concat());
            (paths.collect(), 3 + length)
        }
        [TokenTree::Ident(name), ..] => (vec![vec![name.to_string()]], 1),
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inside = Vec::from_iter(group.stream());
            let items =
                inside.split(|token| token.to_string() == ",").filter(|item| !item.is_empty());
            (items.flat_map(|item| path_tree(item).0).collect(), 1)
        }
        _ => (vec![Vec::new()], 0),
    }
}

fn read_folder(folder: &Path, module: &str, files: &mut Vec<(String, String)>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = format!("{module}{stem}::");
        if path.is_dir() {
            read_folder(&path, &child, files);
        } else {
            let name = if ["mod", "lib", "main"].contains(&stem) { module } else { &child };
            files.push((name.to_owned(), fs::read_to_string(&path).unwrap()));
        }
    }
}
