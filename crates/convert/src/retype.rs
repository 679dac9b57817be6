//! Plans that rewrite the tensors of one type, and copy all else.

use std::collections::BTreeSet;
use std::str::FromStr;

use guanaco_gguf::Contents;
use guanaco_quant::{Tensor, WeightType};

use crate::plan::Notices;
use crate::role::is_matrix;
use crate::{Error, Importance, ParseError, Plan, TensorPlan, scales, writable_type};

/// `FROM=TO`
#[derive(Clone, Copy, Debug)]
pub struct Retype {
    from: WeightType,
    to: WeightType,
}

impl FromStr for Retype {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let malformed = || ParseError::Form {
            form: "FROM=TO, with two different types",
            given: text.into(),
        };
        let (from, to) = text.split_once('=').ok_or_else(malformed)?;
        let from = WeightType::from_name(from).ok_or_else(|| ParseError::Type(from.into()))?;
        let to = writable_type(to)?;
        if from == to {
            Err(malformed())
        } else {
            Ok(Self { from, to })
        }
    }
}

impl<'a> Plan<'a> {
    pub fn retype(
        contents: Contents,
        retypes: &[Retype],
        importance: Option<&'a Importance>,
    ) -> Result<Self, Error> {
        let present: BTreeSet<_> = contents.tensors.iter().map(Tensor::ty).collect();
        if let Some(idle) = retypes
            .iter()
            .find(|retype| !present.contains(&retype.from))
        {
            return Err(Error::NothingToRetype {
                ty: idle.from,
                present: present.into_iter().collect(),
            });
        }
        if let Some(importance) = importance {
            importance.check(&contents)?;
        }
        let mut notices = Notices::default();
        let mut steps = vec![];
        for tensor in &contents.tensors {
            let to = match retypes.iter().find(|retype| retype.from == tensor.ty()) {
                None => tensor.ty(),
                Some(retype) if is_matrix(tensor) || retype.to == WeightType::F32 => {
                    notices.fit(tensor, retype.to, None)
                }
                Some(Retype { from, .. }) => {
                    notices.add(
                        tensor.name(),
                        format!("small and sensitive, so kept as {from}"),
                    );
                    *from
                }
            };
            let mut step = TensorPlan::new(tensor, to);
            step.find_importance(importance, &mut notices);
            steps.push(step);
        }
        let steps = scales::arrange(&contents, steps, &mut notices)?;
        Ok(Self {
            measures: true,
            ..Self::new(contents, steps, notices)
        })
    }
}
