//! Finds what source text names. It works on tokens, so comments and strings do not count and macro
//! bodies do.

use std::collections::BTreeMap;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Source text by path, relative to `src`.
pub type Sources = BTreeMap<String, String>;

/// A path or lone word, with imports, `self` and `super` resolved. A method is `.name`.
pub struct Mention {
    pub path: Vec<String>,
    /// The module that it stands in.
    pub owner: Vec<String>,
    pub line: usize,
    pub in_test: bool,
}

pub struct File {
    pub name: String,
    pub module: Vec<String>,
    /// What each imported name stands for.
    pub imports: BTreeMap<String, Vec<String>>,
    pub mentions: Vec<Mention>,
}

/// Stands for a `static` that can change, whether by `mut` or from within.
pub const MUTABLE_STATIC: &str = "static mut";

#[derive(Clone, Default)]
struct Scope {
    module: Vec<String>,
    in_test: bool,
}

#[derive(Default)]
struct Scanner {
    mentions: Vec<Mention>,
    imports: BTreeMap<String, Vec<String>>,
    /// Each module declared here, and whether it has a file of its own.
    children: Vec<(Scope, bool)>,
}

/// Every file that `lib.rs` reaches, and the names of the top-level modules.
pub fn scan_crate(sources: &Sources) -> (Vec<File>, Vec<String>) {
    let (mut files, mut top_level) = (Vec::new(), Vec::new());
    let mut pending = vec![Scope::default()];
    while let Some(scope) = pending.pop() {
        let stem = if scope.module.is_empty() { "lib".to_owned() } else { scope.module.join("/") };
        let (name, text) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
            .iter()
            .find_map(|name| sources.get_key_value(name))
            .unwrap_or_else(|| panic!("module {stem} has no file"));
        let mut scanner = Scanner::default();
        scanner.scan(text.parse().unwrap_or_else(|error| panic!("{name}: {error}")), &scope);
        for mention in &mut scanner.mentions {
            if let Some(import) = scanner.imports.get(&mention.path[0]) {
                mention.path.splice(..1, import.iter().cloned());
            }
        }
        for (child, has_file) in scanner.children {
            if let [name] = &child.module[..] {
                top_level.push(name.clone());
            }
            if has_file {
                pending.push(child);
            }
        }
        files.push(File {
            name: name.clone(),
            module: scope.module,
            imports: scanner.imports,
            mentions: scanner.mentions,
        });
    }
    (files, top_level)
}

impl Scanner {
    fn scan(&mut self, stream: TokenStream, outer: &Scope) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let (mut at, mut scope, mut importing) = (0, outer.clone(), false);
        while let Some(token) = tokens.get(at) {
            let previous = at.checked_sub(1).map(|before| &tokens[before]);
            let line = token.span().start().line;
            let mut used = 1;
            match token {
                TokenTree::Group(_) if is_punct(previous, '#') && is_cfg_test(token) => scope.in_test = true,
                TokenTree::Group(group) => self.scan(group.stream(), &scope),
                TokenTree::Ident(_) if is_punct(previous, '\'') => {}
                TokenTree::Ident(word) if is_punct(previous, '.') && is_call(tokens.get(at + 1)) => {
                    self.mention(vec![format!(".{word}")], line, &scope);
                }
                TokenTree::Ident(word) if word == "use" => importing = true,
                TokenTree::Ident(word) if word == "mod" && at + 2 < tokens.len() => {
                    self.scan_module(&tokens[at + 1], &tokens[at + 2], &scope);
                    used = 3;
                }
                TokenTree::Ident(word) if word == "static" && is_mutable(&tokens[at..]) => {
                    self.mention(vec![MUTABLE_STATIC.to_owned()], line, &scope);
                }
                TokenTree::Ident(_) => used = self.scan_path(&tokens[at..], Vec::new(), importing, &scope),
                _ => {}
            }
            at += used;
            if ends_item(&tokens[at - 1]) {
                (scope.in_test, importing) = (outer.in_test, false);
            }
        }
    }

    fn scan_module(&mut self, name: &TokenTree, body: &TokenTree, parent: &Scope) {
        let mut scope = parent.clone();
        scope.module.push(name.to_string());
        if let TokenTree::Group(group) = body {
            self.scan(group.stream(), &scope);
        }
        self.children.push((scope, is_punct(Some(body), ';')));
    }

    /// Takes one path or `use` tree from the front of `tokens`, and says how many tokens that was.
    fn scan_path(
        &mut self,
        tokens: &[TokenTree],
        mut path: Vec<String>,
        importing: bool,
        scope: &Scope,
    ) -> usize {
        let mut at = tokens.iter().take_while(|token| is_punct(Some(token), ':')).count();
        loop {
            match tokens.get(at) {
                Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                    let inner: Vec<TokenTree> = group.stream().into_iter().collect();
                    for branch in inner.split(|token| is_punct(Some(token), ',')).filter(|b| !b.is_empty()) {
                        self.scan_path(branch, path.clone(), importing, scope);
                    }
                    return at + 1;
                }
                Some(TokenTree::Ident(word)) if word == "self" && !path.is_empty() => {}
                Some(TokenTree::Ident(word)) => path.push(word.to_string()),
                token if is_punct(token, '*') => path.push("*".to_owned()),
                _ => break,
            }
            at += 1;
            if !(is_punct(tokens.get(at), ':') && is_punct(tokens.get(at + 1), ':')) {
                break;
            }
            at += 2;
        }
        let mut local_name = path.last().cloned().unwrap_or_default();
        if importing
            && let [keyword, alias, ..] = &tokens[at..]
            && keyword.to_string() == "as"
        {
            local_name = alias.to_string();
            at += 2;
        }
        let path = from_root(path, &scope.module);
        // A test's import must not change what a name means in the code beside it.
        if importing && !(scope.in_test && self.imports.contains_key(&local_name)) {
            self.imports.insert(local_name, path.clone());
        }
        self.mention(path, tokens[0].span().start().line, scope);
        at
    }

    fn mention(&mut self, path: Vec<String>, line: usize, scope: &Scope) {
        self.mentions.push(Mention { path, owner: scope.module.clone(), line, in_test: scope.in_test });
    }
}

fn from_root(path: Vec<String>, module: &[String]) -> Vec<String> {
    let relative = path.iter().take_while(|segment| *segment == "self" || *segment == "super").count();
    if relative == 0 {
        return path;
    }
    let ups = path[..relative].iter().filter(|segment| *segment == "super").count();
    [&["crate".to_owned()], &module[..module.len().saturating_sub(ups)], &path[relative..]].concat()
}

fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

fn is_call(token: Option<&TokenTree>) -> bool {
    matches!(token, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis)
}

fn is_cfg_test(attribute: &TokenTree) -> bool {
    attribute.to_string().replace(' ', "") == "[cfg(test)]"
}

fn ends_item(token: &TokenTree) -> bool {
    is_punct(Some(token), ';')
        || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn is_mutable(declaration: &[TokenTree]) -> bool {
    declaration.iter().take_while(|token| !is_punct(Some(token), '=')).any(|token| {
        let text = token.to_string();
        text == "mut"
            || ["Atomic", "Mutex", "RwLock", "Cell", "OnceLock"].iter().any(|kind| text.contains(kind))
    })
}
