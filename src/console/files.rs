//! The page's files, which are built into the binary.

/// Each file's path and its text.
macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("web/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "controls.css",
    "index.html",
    "layout.css",
    "lib/api.js",
    "lib/chart.js",
    "lib/diff.js",
    "lib/dom.js",
    "lib/download.js",
    "lib/form.js",
    "lib/format.js",
    "lib/page.js",
    "lib/parts.js",
    "lib/scan.js",
    "lib/table.js",
    "main.js",
    "views/acls.js",
    "views/cluster.js",
    "views/group.js",
    "views/groups.js",
    "views/partitions.js",
    "views/record-query.js",
    "views/record-table.js",
    "views/record.js",
    "views/records.js",
    "views/reset.js",
    "views/send.js",
    "views/settings.js",
    "views/subject.js",
    "views/subjects.js",
    "views/topic.js",
    "views/topics.js",
    "views/users.js",
];

/// The content type and the text of the file at `path`.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let path = path.strip_prefix('/').map(|path| if path.is_empty() { "index.html" } else { path })?;
    let (_, text) = FILES.iter().find(|(name, _)| *name == path)?;
    let content_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, text))
}
