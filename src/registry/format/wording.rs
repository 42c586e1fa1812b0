//! What the messages of all formats share.

/// One line. A long text loses its middle, since a path ends with the field's name, and a message with the rule.
pub fn clip(text: &str, max_bytes: usize) -> String {
    let half = max_bytes / 2;
    let short = if text.len() > max_bytes {
        let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
        &format!("{}…{}", &text[..head], &text[tail..])
    } else {
        text
    };
    short.replace(char::is_control, " ")
}

pub fn line_and_column(text: &str, offset: usize) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|&c| c != '\n').count();
    format!("line {}, column {}", before.matches('\n').count() + 1, column + 1)
}
