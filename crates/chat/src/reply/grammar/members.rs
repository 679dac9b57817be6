//! Grammars for the members of an object, in any format.
//!
//! They are one rule with a 64-bit parameter, which says what has been written. A chain of rules
//! would overflow llguidance's stack.

use super::lark::{Lark, SELF_RULE};
use crate::reply::schema::{Count, MAX_COUNTED_PROPERTIES, Object};

const PARAMETER_BITS: usize = 64;

/// Each form includes what follows the member, which between tags is all that tells where its value ends.
pub struct Member {
    pub before_another: String,
    pub last: String,
    pub is_required: bool,
}

pub struct Members {
    pub named: Vec<Member>,
    /// These may be repeated.
    pub others: Vec<Member>,
    pub count: Count,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Schema,
    Any,
}

pub fn may_be_empty(object: &Object) -> bool {
    object.count.min == 0 && object.required().next().is_none()
}

/// On a rule's parameter.
#[derive(Clone)]
enum Condition {
    Known(bool),
    Test(String),
}

use Condition::{Known, Test};

impl Condition {
    fn join(self, name: &str, decisive: bool, other: Self) -> Self {
        match (self, other) {
            (Known(known), other) | (other, Known(known)) => {
                if known == decisive {
                    Known(known)
                } else {
                    other
                }
            }
            (Test(left), Test(right)) => Test(format!("{name}({left}, {right})")),
        }
    }

    fn and(self, other: Self) -> Self {
        self.join("and", false, other)
    }

    fn or(self, other: Self) -> Self {
        self.join("or", true, other)
    }

    fn not(self) -> Self {
        match self {
            Known(known) => Known(!known),
            Test(test) => Test(format!("not({test})")),
        }
    }

    fn guard(self, option: String) -> Option<String> {
        match self {
            Known(holds) => holds.then_some(option),
            Test(test) => Some(format!("{option} %if {test}")),
        }
    }
}

/// At least `count` of these bits are set.
fn set_among(bits: std::ops::Range<usize>, count: usize) -> Condition {
    match count {
        0 => Known(true),
        _ if count > bits.len() => Known(false),
        _ if count == bits.len() => Test(format!("is_ones([{}:{}])", bits.start, bits.end)),
        _ => Test(format!(
            "bit_count_ge([{}:{}], {count})",
            bits.start, bits.end
        )),
    }
}

impl Members {
    /// One member or more, unless the object can have none.
    pub fn write(&self, lark: &mut Lark<'_>, order: Order) -> Option<String> {
        let required = self
            .named
            .iter()
            .filter(|member| member.is_required)
            .count();
        let is_counted = self.count != Count::default();
        if self.count.max == Some(0) || self.named.len() + self.others.len() == 0 {
            None
        } else if is_counted
            || (order == Order::Any && required <= PARAMETER_BITS && self.named.len() > 1)
        {
            Some(self.in_any_order(lark, required))
        } else {
            Some(self.in_order(lark, required))
        }
    }

    /// The parameter is the index of the next member.
    fn in_order(&self, lark: &mut Lark<'_>, required: usize) -> String {
        if let [earlier @ .., last] = &self.named[..]
            && required == self.named.len()
            && self.others.is_empty()
        {
            let earlier = earlier.iter().map(|member| &*member.before_another);
            return lark.rule(&earlier.chain([&*last.last]).collect::<Vec<_>>().join(" "));
        }
        let last_required = self
            .named
            .iter()
            .rposition(|member| member.is_required)
            .unwrap_or(0);
        let (mut options, mut earliest) = (Vec::new(), 0);
        for (index, member) in self.named.iter().enumerate() {
            let guard = format!("%if and(ge(_, {earliest}), le(_, {index}))");
            if index + 1 < self.named.len() || !self.others.is_empty() {
                options.push(format!(
                    "{} {SELF_RULE}::{} {guard}",
                    member.before_another,
                    index + 1
                ));
            }
            options.extend((index >= last_required).then(|| format!("{} {guard}", member.last)));
            earliest = if member.is_required {
                index + 1
            } else {
                earliest
            };
        }
        for member in &self.others {
            options.push(format!(
                "{} {SELF_RULE}::_ %if ge(_, {earliest})",
                member.before_another
            ));
            options.push(format!("{} %if ge(_, {earliest})", member.last));
        }
        lark.parametric(&options.join(" | "))
    }

    /// The parameter has a bit for each named member, the required ones first, and then the count
    /// of those that are not required. Members past the last bit may be repeated, which changes no
    /// value's validity.
    fn in_any_order(&self, lark: &mut Lark<'_>, required: usize) -> String {
        let tracked = self.named.len().min(PARAMETER_BITS);
        let is_counted = self.count != Count::default();
        let counter = format!("[{MAX_COUNTED_PROPERTIES}:{PARAMETER_BITS}]");
        // Whether, after `more` optional members, there are enough of them, and whether there is
        // room for those.
        let enough = |more: usize| match self.count.min.saturating_sub(required + more) {
            0 => Known(true),
            min => Test(format!("ge({counter}, {min})")),
        };
        let room = |more: usize| match self.count.max.map(|max| max.checked_sub(required + more)) {
            None => Known(true),
            Some(None) => Known(false),
            Some(Some(max)) => Test(format!("le({counter}, {max})")),
        };
        let is_endless = Known(!self.others.is_empty() || self.named.len() > tracked);

        let (mut options, mut next_bits) = (Vec::new(), [required, 0]);
        for (index, member) in self.named.iter().chain(&self.others).enumerate() {
            let next_bit = &mut next_bits[usize::from(member.is_required)];
            let bit = Some(*next_bit).filter(|&bit| bit < tracked && index < self.named.len());
            *next_bit += 1;
            let optional = usize::from(!member.is_required);
            let is_new = bit.map_or(Known(true), |bit| Test(format!("bit_clear({bit})")));
            let is_allowed = is_new.and(if member.is_required {
                Known(true)
            } else {
                room(1)
            });
            let is_whole = set_among(0..required, required + optional - 1);
            let are_all_used = set_among(
                required..tracked,
                tracked - required - bit.map_or(0, |_| optional),
            );
            let may_add = room(optional + 1).and(is_endless.clone().or(are_all_used.not()));

            let rule = if is_counted && !member.is_required {
                "_counted"
            } else {
                ""
            };
            let parameter = bit.map_or("_".into(), |bit| format!("set_bit({bit})"));
            let more = format!("{} {SELF_RULE}{rule}::{parameter}", member.before_another);
            options.extend(
                is_allowed
                    .clone()
                    .and(is_whole.clone().not().or(may_add))
                    .guard(more),
            );
            options.extend(
                is_allowed
                    .and(is_whole)
                    .and(enough(optional))
                    .guard(member.last.clone()),
            );
        }
        // Without a condition, llguidance would take the rule for an alias and lose the increment.
        let counted =
            format!("\n{SELF_RULE}_counted::_: {SELF_RULE}::incr({counter}) %if ge(_, 0)");
        lark.parametric(&(options.join(" | ") + if is_counted { &counted } else { "" }))
    }
}
