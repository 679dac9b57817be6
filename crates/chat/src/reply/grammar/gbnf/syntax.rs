//! Reads GBNF.

use guanaco_tokenizer::Tokenizer;

use crate::reply::format::single_token;

const MAX_GROUP_DEPTH: usize = 32;
const MAX_REPEAT: u32 = 100_000;

pub enum Expression {
    Literal(String),
    Class {
        is_negated: bool,
        ranges: Vec<(char, char)>,
    },
    Token {
        is_negated: bool,
        id: u32,
    },
    Rule(String),
    Sequence(Vec<Expression>),
    Choice(Vec<Expression>),
    Repeat {
        item: Box<Expression>,
        min: u32,
        max: Option<u32>,
    },
}

pub fn read(source: &str, tokenizer: &Tokenizer) -> Result<Vec<(String, Expression)>, String> {
    // Clients pass on a file's text with its byte order mark.
    let mut reader = Reader {
        rest: source.trim_start_matches('\u{feff}'),
        tokenizer,
    };
    reader.rules().map_err(|problem| {
        let line = 1 + source[..source.len() - reader.rest.len()]
            .matches('\n')
            .count();
        let near: String = reader
            .rest
            .chars()
            .take_while(|&c| c != '\n')
            .take(24)
            .collect();
        format!("{problem} on line {line}, at `{near}`")
    })
}

struct Reader<'a> {
    rest: &'a str,
    tokenizer: &'a Tokenizer,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, literal: &str) -> bool {
        self.rest
            .strip_prefix(literal)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, literal: &str) -> Result<(), String> {
        self.skip_space();
        if self.eat(literal) {
            Ok(())
        } else {
            Err(format!("expected `{literal}`"))
        }
    }

    fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|c| !accepts(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn skip_space(&mut self) {
        self.take_while(char::is_whitespace);
        while self.eat("#") {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    }

    fn rules(&mut self) -> Result<Vec<(String, Expression)>, String> {
        let mut rules = Vec::new();
        self.skip_space();
        while !self.rest.is_empty() {
            let name = self.name();
            if name.is_empty() {
                return Err("expected the name of a rule".into());
            }
            self.expect("::=")?;
            rules.push((name.into(), self.choice(0)?));
        }
        Ok(rules)
    }

    fn choice(&mut self, depth: usize) -> Result<Expression, String> {
        let mut options = Vec::new();
        while options.is_empty() || self.eat("|") {
            let mut items = Vec::new();
            while let Some(item) = self.item(depth)? {
                items.push(self.repeated(item, depth)?);
            }
            options.push(Expression::Sequence(items));
        }
        Ok(Expression::Choice(options))
    }

    /// Nothing at the end of a sequence, which the start of the next rule also is.
    fn item(&mut self, depth: usize) -> Result<Option<Expression>, String> {
        self.skip_space();
        let start = self.rest;
        let item = if self.eat("\"") {
            let mut text = String::new();
            while !self.eat("\"") {
                text.push(self.character("a string")?);
            }
            Expression::Literal(text)
        } else if self.eat("[") {
            self.class()?
        } else if self.eat(".") {
            Expression::Class {
                is_negated: true,
                ranges: Vec::new(),
            }
        } else if self.eat("(") {
            let group = self.choice(deeper(depth)?)?;
            self.expect(")")?;
            group
        } else if start.starts_with(['<', '!']) {
            self.token()?
        } else {
            let name = self.name();
            self.skip_space();
            if name.is_empty() || self.rest.starts_with("::=") {
                self.rest = start;
                return Ok(None);
            }
            Expression::Rule(name.into())
        };
        Ok(Some(item))
    }

    fn repeated(&mut self, item: Expression, depth: usize) -> Result<Expression, String> {
        self.skip_space();
        let (min, max) = if self.eat("*") {
            (0, None)
        } else if self.eat("+") {
            (1, None)
        } else if self.eat("?") {
            (0, Some(1))
        } else if self.eat("{") {
            let min = self.count()?.ok_or("expected a count")?;
            let max = if self.eat(",") {
                self.count()?
            } else {
                Some(min)
            };
            if max.is_some_and(|max| max < min) {
                return Err("a repetition's maximum is below its minimum".into());
            }
            self.expect("}")?;
            (min, max)
        } else {
            return Ok(item);
        };
        self.repeated(
            Expression::Repeat {
                item: Box::new(item),
                min,
                max,
            },
            deeper(depth)?,
        )
    }

    fn count(&mut self) -> Result<Option<u32>, String> {
        self.skip_space();
        let digits = self.take_while(|c| c.is_ascii_digit());
        self.skip_space();
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count) if count <= MAX_REPEAT => Ok(Some(count)),
            _ => Err(format!("the count {digits} is over {MAX_REPEAT}")),
        }
    }

    fn class(&mut self) -> Result<Expression, String> {
        let is_negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.character("a character class")?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range {
                self.character("a character class")?
            } else {
                first
            };
            if last < first {
                return Err(format!("the range {first}-{last} is backwards"));
            }
            ranges.push((first, last));
        }
        if ranges.is_empty() && !is_negated {
            return Err("a character class is empty".into());
        }
        Ok(Expression::Class { is_negated, ranges })
    }

    fn character(&mut self, within: &str) -> Result<char, String> {
        let mut chars = self.rest.chars();
        let mut next = || {
            chars
                .next()
                .ok_or_else(|| format!("{within} is not closed"))
        };
        let c = match next()? {
            '\\' => match next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                kind @ ('x' | 'u' | 'U') => {
                    let len = if kind == 'x' {
                        2
                    } else if kind == 'u' {
                        4
                    } else {
                        8
                    };
                    let hex: String = chars.by_ref().take(len).collect();
                    let code = u32::from_str_radix(&hex, 16).ok().and_then(char::from_u32);
                    code.ok_or_else(|| format!("`\\{kind}{hex}` is not a character"))?
                }
                c if c.is_ascii_punctuation() => c,
                c => return Err(format!("`\\{c}` is not an escape")),
            },
            c => c,
        };
        self.rest = chars.as_str();
        Ok(c)
    }

    fn token(&mut self) -> Result<Expression, String> {
        let is_negated = self.eat("!");
        let text = format!("{}>", self.take_while(|c| c != '>' && c != '\n'));
        self.expect(">")?;
        let id = match text
            .strip_prefix("<[")
            .and_then(|text| text.strip_suffix("]>"))
        {
            Some(number) => number
                .parse()
                .ok()
                .filter(|&id: &u32| (id as usize) < self.tokenizer.len()),
            None => single_token(&text, self.tokenizer),
        };
        Ok(Expression::Token {
            is_negated,
            id: id.ok_or_else(|| format!("`{text}` is not a token of this model"))?,
        })
    }
}

fn deeper(depth: usize) -> Result<usize, String> {
    if depth < MAX_GROUP_DEPTH {
        Ok(depth + 1)
    } else {
        Err(format!("nesting is deeper than {MAX_GROUP_DEPTH}"))
    }
}
