//! Lines with their byte offsets.

use crate::Span;

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Excludes the line terminator.
    pub text: &'a str,
    pub start: usize,
    /// The offset of the next line.
    pub next_start: usize,
}

impl<'a> Line<'a> {
    pub fn get_span(&self) -> Span {
        self.start..self.start + self.text.len()
    }

    /// Returns the span including the line terminator.
    pub fn get_full_span(&self) -> Span {
        self.start..self.next_start
    }

    /// Returns the number of leading whitespace bytes.
    pub fn get_indent_width(&self) -> usize {
        self.text.len() - self.text.trim_ascii_start().len()
    }

    pub fn is_blank_or_comment(&self) -> bool {
        self.text.trim_ascii_start().bytes().next().is_none_or(|first| first == b'#')
    }

    /// Returns the words after `keyword` in a comment such as `# jobsize: keep time, memory`.
    pub fn parse_instruction(&self, keyword: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
        self.text.split('#').skip(1).find_map(|comment| {
            let (tool, rest) = comment.split_once(':')?;
            let mut words = rest.split([' ', '\t', ',', ':', '=', ';']).filter(|word| !word.is_empty());
            let is_match = tool.trim().eq_ignore_ascii_case("jobsize") && words.next()?.eq_ignore_ascii_case(keyword);
            is_match.then_some(words)
        })
    }
}

pub fn split_lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.split_inclusive('\n').scan(0, |next_start, raw_line| {
        let start = std::mem::replace(next_start, *next_start + raw_line.len());
        let text = raw_line.strip_suffix('\n').map_or(raw_line, |line| line.strip_suffix('\r').unwrap_or(line));
        Some(Line { text, start, next_start: *next_start })
    })
}

pub fn get_line_at(text: &str, offset: usize) -> Line<'_> {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
    let line = split_lines(&text[start..]).next().unwrap_or(Line { text: "", start: 0, next_start: 0 });
    Line { text: line.text, start, next_start: start + line.next_start }
}

/// Returns the offset after the `#!` line, or 0 if there is none. A first directive is inserted there.
pub fn find_shebang_end(text: &str) -> usize {
    split_lines(text)
        .next()
        .filter(|line| line.text.trim_start_matches('\u{feff}').starts_with("#!"))
        .map_or(0, |line| line.next_start)
}
