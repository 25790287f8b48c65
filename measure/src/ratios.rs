//! One subject's figures beside another's, for each workload or cost.

use crate::statistics::median;
use crate::{Key, Part, Results, Series};

/// Two medians of the same thing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pair {
    /// The workload or the cost.
    pub name: String,
    /// The subject's, and then the other's.
    pub medians: [f64; 2],
}

impl Pair {
    /// The subject's over the other's.
    pub fn ratio(&self) -> f64 {
        self.medians[0].max(1.0) / self.medians[1].max(1.0)
    }

    /// The geometric means of each side. Their ratio is the geometric mean of the ratios.
    pub fn geometric_mean(pairs: &[Self]) -> Option<Self> {
        let mean = |side: usize| {
            let logarithms = pairs.iter().map(|pair| pair.medians[side].max(1.0).ln());
            (logarithms.sum::<f64>() / pairs.len() as f64).exp()
        };
        (!pairs.is_empty())
            .then(|| Self { name: "geometric mean".into(), medians: [0, 1].map(mean) })
    }

    /// The one with the highest ratio.
    pub fn worst(pairs: &[Self]) -> Option<&Self> {
        pairs.iter().max_by(|a, b| a.ratio().total_cmp(&b.ratio()))
    }
}

impl Key {
    /// Its workload or its cost.
    pub(crate) fn item(&self) -> Option<String> {
        self.workload.clone().or_else(|| self.cost.map(|cost| cost.to_string()))
    }
}

impl Results {
    /// The workloads or costs of `part` that both subjects have a figure for.
    pub fn pairs(&self, part: Part, subject: &str, other: &str) -> Vec<Pair> {
        let of = |name| {
            self.series.iter().filter(move |it| (it.key.part, &*it.key.subject) == (part, name))
        };
        let pair = |ours: &Series| {
            let name = ours.key.item()?;
            let theirs = of(other).find(|it| it.key.item().as_ref() == Some(&name))?;
            Some(Pair { name, medians: [ours, theirs].map(|it| median(&it.samples) as f64) })
        };
        of(subject).filter_map(pair).collect()
    }
}
