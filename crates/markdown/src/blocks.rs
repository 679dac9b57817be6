//! Turns `pulldown-cmark`'s events into the page's elements.

use std::mem;
use std::ops::Range;

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, LinkType, OffsetIter, Options, Parser, Tag};

use crate::Rendered;
use crate::highlight::Highlighter;
use crate::mask::{Masked, mask};
use crate::tree::TreeWriter;

const SAFE_SCHEMES: [&str; 3] = ["http://", "https://", "mailto:"];
/// The page's own title is the `h1`.
const HEADINGS: [&str; 6] = ["h2", "h3", "h4", "h5", "h6", "h6"];

pub fn render(source: &str, highlighter: &mut Highlighter<'_>) -> Rendered {
    let masked = mask(source);
    let mut options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    // Short rows are padded, so a few kilobytes of tables could otherwise take gigabytes. A cell
    // that is written out takes at least a byte.
    options.set(
        Options::ENABLE_TABLES,
        max_table_cells(&masked.text) <= source.len(),
    );
    let mut writer = Writer {
        source,
        masked: &masked,
        events: Parser::new_ext(&masked.text, options).into_offset_iter(),
        highlighter,
        tree: TreeWriter::new(),
        text: String::new(),
        open: vec![],
        alignments: vec![],
        cell: 0,
        is_in_link: false,
        quote_depth: 0,
    };
    let (mut blocks, mut finished_blocks, mut finished_bytes) = (0, 0, 0);
    while let Some((event, range)) = writer.events.next() {
        if writer.tree.depth() == 0 {
            if let Some(start) = split_point(&masked.text, range.start) {
                (finished_blocks, finished_bytes) = (blocks, start);
            }
            blocks += 1;
        }
        writer.event(event, range);
    }
    Rendered {
        blocks: writer.tree.finish(),
        finished_blocks,
        finished_bytes,
    }
}

/// An upper bound. A table ends at a blank line, and is no wider than its delimiter row.
fn max_table_cells(text: &str) -> usize {
    let (mut columns, mut cells) = (0, 0usize);
    for line in text.lines().flat_map(|line| line.split('\r')) {
        if line.trim_matches([' ', '\t']).is_empty() {
            columns = 0;
        } else if line
            .chars()
            .all(|c| c.is_whitespace() || "|-:>".contains(c))
        {
            columns = columns.max(line.split('|').filter(|cell| cell.contains('-')).count());
        }
        cells = cells.saturating_add(columns);
    }
    cells
}

/// The start of a block's line, if more text cannot join the block to the one before it. That needs
/// a blank line above, and the whole of its first line: `2` may yet become a list's next item.
fn split_point(text: &str, block: usize) -> Option<usize> {
    let before = text[..block].trim_end_matches([' ', '\t']);
    let above = before
        .strip_suffix('\n')?
        .trim_end_matches([' ', '\t', '\r']);
    (above.ends_with('\n') && text[block..].contains('\n')).then_some(before.len())
}

/// Removes the markers of `depth` block quotes from the lines of `text`, which starts mid-line.
fn unquote(text: &str, depth: usize) -> String {
    let unquoted = text.split_inclusive('\n').map(|mut line| {
        for _ in 0..depth {
            let Some(rest) = line.trim_start_matches(' ').strip_prefix('>') else {
                break;
            };
            line = rest.strip_prefix(' ').unwrap_or(rest);
        }
        line
    });
    unquoted.collect()
}

fn is_safe(url: &str) -> bool {
    let has = |scheme: &str| {
        url.get(..scheme.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    };
    SAFE_SCHEMES.into_iter().any(has)
}

/// What the end of a tag has to do.
enum Closing {
    Element,
    Link,
    Quote,
    /// The tag was written as text, and so is its closing delimiter.
    Text(&'static str),
}

struct Writer<'a, 'g> {
    source: &'a str,
    masked: &'a Masked,
    events: OffsetIter<'a>,
    highlighter: &'a mut Highlighter<'g>,
    tree: TreeWriter,
    /// Not yet written. The parser splits text at punctuation, and a bare URL must be seen whole.
    text: String,
    open: Vec<Closing>,
    alignments: Vec<Alignment>,
    /// The index of the next cell in the current table.
    cell: usize,
    is_in_link: bool,
    quote_depth: usize,
}

impl<'a> Writer<'a, '_> {
    fn event(&mut self, event: Event<'a>, range: Range<usize>) {
        match event {
            Event::Start(tag) => self.start(tag, range),
            Event::End(_) => self.end(),
            Event::InlineHtml(html) if ["<br>", "<br/>", "<br />"].contains(&&*html) => {
                self.leaf("br", "")
            }
            Event::Text(_) | Event::Html(_) | Event::InlineHtml(_) if self.is_masked(&range) => {
                self.unmask(range)
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.text.push_str(&text)
            }
            Event::Code(_) if self.is_masked(&range) => self.leaf(
                "code",
                self.source[range].trim_matches('`').trim_matches(' '),
            ),
            Event::Code(code) => self.leaf("code", &code),
            // In a chat, every line break is meant.
            Event::SoftBreak | Event::HardBreak => self.leaf("br", ""),
            Event::Rule => self.leaf("hr", ""),
            Event::TaskListMarker(is_done) => {
                self.text.push_str(if is_done { "☑ " } else { "☐ " })
            }
            // Their options are off.
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, tag: Tag<'a>, range: Range<usize>) {
        match tag {
            Tag::Paragraph => self.element("p", None),
            Tag::Heading { level, .. } => self.element(HEADINGS[level as usize - 1], None),
            Tag::BlockQuote(_) => {
                self.flush();
                self.tree.open("blockquote", None);
                self.open.push(Closing::Quote);
                self.quote_depth += 1;
            }
            Tag::CodeBlock(kind) => self.code_block(kind),
            Tag::HtmlBlock => self.element("p", Some(("class", "plain"))),
            Tag::List(Some(start)) => self.element("ol", Some(("start", &start.to_string()))),
            Tag::List(None) => self.element("ul", None),
            Tag::Item => self.element("li", None),
            Tag::Table(alignments) => {
                (self.alignments, self.cell) = (alignments, 0);
                self.element("table", None);
            }
            Tag::TableHead | Tag::TableRow => self.element("tr", None),
            Tag::TableCell => self.table_cell(),
            Tag::Emphasis => self.emphasis("em", "*", range),
            Tag::Strong => self.emphasis("strong", "**", range),
            // A lone tilde means "about".
            Tag::Strikethrough if !self.source[range.clone()].starts_with("~~") => {
                self.delimiter("~")
            }
            Tag::Strikethrough => self.element("del", None),
            Tag::Link {
                link_type: LinkType::Email,
                dest_url,
                ..
            } => self.link(&format!("mailto:{dest_url}"), range),
            // Loading an image would tell another host about the conversation.
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.link(&dest_url, range),
            // Their options are off.
            _ => self.element("span", None),
        }
    }

    fn end(&mut self) {
        match self.open.pop() {
            Some(Closing::Text(delimiter)) => self.text.push_str(delimiter),
            Some(Closing::Element) => {
                self.flush();
                self.tree.close();
            }
            Some(Closing::Link) => {
                self.flush();
                self.tree.close();
                self.is_in_link = false;
            }
            Some(Closing::Quote) => {
                self.flush();
                self.tree.close();
                self.quote_depth -= 1;
            }
            None => {}
        }
    }

    fn element(&mut self, tag: &'static str, attribute: Option<(&'static str, &str)>) {
        self.flush();
        self.tree.open(tag, attribute);
        self.open.push(Closing::Element);
    }

    fn leaf(&mut self, tag: &'static str, text: &str) {
        self.flush();
        self.tree.leaf(tag, None, text);
    }

    /// Writes a tag's delimiters as text.
    fn delimiter(&mut self, delimiter: &'static str) {
        self.text.push_str(delimiter);
        self.open.push(Closing::Text(delimiter));
    }

    /// Asterisks straight after an operand are arithmetic: `2*3*4`, `x**2 + y**2`.
    fn emphasis(&mut self, tag: &'static str, asterisks: &'static str, range: Range<usize>) {
        let (before, after) = self.source.split_at(range.start);
        let follows_operand = before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == ')');
        if follows_operand && after.starts_with('*') {
            self.delimiter(asterisks)
        } else {
            self.element(tag, None)
        }
    }

    fn table_cell(&mut self) {
        let columns = self.alignments.len().max(1);
        let class = match self.alignments.get(self.cell % columns) {
            Some(Alignment::Center) => Some(("class", "center")),
            Some(Alignment::Right) => Some(("class", "right")),
            _ => None,
        };
        self.element(if self.cell < columns { "th" } else { "td" }, class);
        self.cell += 1;
    }

    fn link(&mut self, url: &str, range: Range<usize>) {
        if self.is_in_link {
            self.delimiter("");
        } else if is_safe(url) {
            self.flush();
            self.tree.open("a", Some(("href", url)));
            self.open.push(Closing::Link);
            self.is_in_link = true;
        } else {
            self.skip_children();
            self.text.push_str(&self.source[range]);
        }
    }

    fn skip_children(&mut self) {
        let mut depth = 1;
        while depth > 0 {
            match self.events.next() {
                Some((Event::Start(_), _)) => depth += 1,
                Some((Event::End(_), _)) | None => depth -= 1,
                Some(_) => {}
            }
        }
    }

    fn code_block(&mut self, kind: CodeBlockKind<'a>) {
        let language = match &kind {
            CodeBlockKind::Fenced(info) => info.split([' ', ',']).next().unwrap_or(""),
            CodeBlockKind::Indented => "",
        };
        let mut code = String::new();
        // This also takes the block's end.
        while let Some((Event::Text(text), range)) = self.events.next() {
            code.push_str(if self.is_masked(&range) {
                &self.source[range]
            } else {
                &text
            });
        }
        self.flush();
        self.tree.open("pre", Some(("language", language)));
        self.highlighter.write(
            code.strip_suffix('\n').unwrap_or(&code),
            language,
            &mut self.tree,
        );
        self.tree.close();
    }

    fn is_masked(&self, range: &Range<usize>) -> bool {
        self.masked.text.as_bytes()[range.clone()] != self.source.as_bytes()[range.clone()]
    }

    /// Copies `range` from the source, with an element around each formula.
    fn unmask(&mut self, range: Range<usize>) {
        let (source, formulas) = (self.source, &self.masked.formulas);
        let first = formulas.partition_point(|formula| formula.start < range.start);
        let mut at = range.start;
        for formula in formulas[first..]
            .iter()
            .take_while(|formula| formula.end <= range.end)
        {
            self.text.push_str(&source[at..formula.start]);
            self.flush();
            let text = unquote(&source[formula.clone()], self.quote_depth);
            self.tree.leaf("span", Some(("class", "formula")), &text);
            at = formula.end;
        }
        self.text.push_str(&source[at..range.end]);
    }

    /// Writes the pending text, with its bare URLs as links.
    fn flush(&mut self) {
        let text = mem::take(&mut self.text);
        let mut at = 0;
        if !self.is_in_link && text.contains("://") {
            let mut finder = LinkFinder::new();
            for link in finder
                .kinds(&[LinkKind::Url])
                .links(&text)
                .filter(|link| is_safe(link.as_str()))
            {
                self.tree.text(&text[at..link.start()]);
                self.tree
                    .leaf("a", Some(("href", link.as_str())), link.as_str());
                at = link.end();
            }
        }
        self.tree.text(&text[at..]);
    }
}
