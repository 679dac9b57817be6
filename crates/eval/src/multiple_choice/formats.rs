//! The three formats in which llama.cpp's benchmarks are published.

use crate::TaskFileError;

/// Several texts, of which the model should find a correct one likeliest. There is at least one.
#[derive(Clone)]
pub struct Question {
    pub(super) options: Vec<Choice>,
    /// What follows every option. If it is long enough, only it is scored.
    pub(super) ending: Option<String>,
}

#[derive(Clone)]
pub(super) struct Choice {
    /// The question's text, followed by this answer.
    pub text: String,
    pub is_correct: bool,
}

impl Question {
    fn continuing<'a>(start: &str, answers: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let options = answers.map(|(answer, is_correct)| Choice {
            text: format!("{start} {answer}"),
            is_correct,
        });
        Self {
            options: options.collect(),
            ending: None,
        }
    }
}

/// Six lines each: the start, the index of the right ending, and four endings.
pub fn hellaswag(text: &str) -> Result<Vec<Question>, TaskFileError> {
    let lines: Vec<_> = text.trim_end_matches('\n').lines().collect();
    let (tasks, rest) = lines.as_chunks::<6>();
    if !rest.is_empty() {
        return Err(TaskFileError::HellaSwagLines { lines: lines.len() });
    }
    let question = |(index, [start, right, endings @ ..]): (usize, &[&str; 6])| {
        let right = right
            .trim()
            .parse()
            .ok()
            .filter(|&right: &usize| right < endings.len());
        let right = right.ok_or(TaskFileError::HellaSwagLabel {
            line: 6 * index + 2,
        })?;
        Ok(Question::continuing(
            start,
            endings
                .iter()
                .enumerate()
                .map(|(at, &text)| (text, at == right)),
        ))
    };
    tasks.iter().enumerate().map(question).collect()
}

/// CSV: an index, a sentence with a `_`, two options for the gap, and 1 or 2. A header row is
/// allowed.
pub fn winogrande(text: &str) -> Result<Vec<Question>, TaskFileError> {
    let question = |line| {
        let [_, sentence, first, second, answer] = &csv_fields(line)[..] else {
            return None;
        };
        let (start, ending) = sentence.split_once('_')?;
        let right = ["1", "2"]
            .iter()
            .position(|&number| number == answer.trim())?;
        let choice = |(at, option)| Choice {
            text: format!("{start}{option}"),
            is_correct: at == right,
        };
        Some(Question {
            options: [first, second].iter().enumerate().map(choice).collect(),
            ending: Some(ending.into()),
        })
    };
    let mut questions = vec![];
    for (number, line) in (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
    {
        match question(line) {
            Some(question) => questions.push(question),
            None if number == 1 => {}
            None => return Err(TaskFileError::WinograndeLine { line: number }),
        }
    }
    Ok(questions)
}

fn csv_fields(line: &str) -> Vec<String> {
    let mut is_quoted = false;
    let fields = line.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let unquoted = |field: &str| {
        Some(
            field
                .strip_prefix('"')?
                .strip_suffix('"')?
                .replace("\"\"", "\""),
        )
    };
    fields
        .map(|field| unquoted(field).unwrap_or_else(|| field.into()))
        .collect()
}

/// A count, and the offset of each task. A task is a question and two lists of answers, of which
/// the first is used: a count, the answers, and for each a 1 if it is right. Numbers and the
/// lengths of texts are 32-bit.
pub fn binary(bytes: &[u8]) -> Result<Vec<Question>, TaskFileError> {
    fn number(bytes: &mut &[u8]) -> Option<usize> {
        Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?) as usize)
    }
    fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
        let length = number(bytes)?;
        str::from_utf8(bytes.split_off(..length)?).ok()
    }
    let task = |offset: usize| {
        let rest = &mut bytes.get(offset..)?;
        let (start, count) = (text(rest)?, number(rest).filter(|&count| count > 0)?);
        let answers: Vec<_> = (0..count).map(|_| text(rest)).collect::<Option<_>>()?;
        let labels: Vec<_> = (0..count)
            .map(|_| Some(number(rest)? == 1))
            .collect::<Option<_>>()?;
        Some(Question::continuing(start, answers.into_iter().zip(labels)))
    };
    let index = &mut &*bytes;
    let count = number(index).ok_or(TaskFileError::Empty)?;
    (1..=count)
        .map(|at| {
            number(index)
                .and_then(task)
                .ok_or(TaskFileError::Task { number: at })
        })
        .collect()
}
