//! Medians, spreads and ratios.

use serde_json::{Value, json};

use crate::contenders::Side;

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) name: String,
    unit: &'static str,
    is_higher_better: bool,
    pub(crate) target: Target,
    values: Vec<(Side, f64)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// How many times better than the peer Decklog should be.
    Ratio(f64),
    /// What Decklog's own figure should be, in every repeat.
    Count(f64),
}

#[derive(Clone, Copy)]
struct Summary {
    median: f64,
    /// Half the range, as a share of the median. A median of zero has none.
    spread: Option<f64>,
}

impl Row {
    /// A figure of which more is better.
    pub(crate) fn rate(name: impl Into<String>, unit: &'static str, target: f64) -> Self {
        Self { name: name.into(), unit, is_higher_better: true, target: Target::Ratio(target), values: Vec::new() }
    }

    /// A figure of which less is better.
    pub(crate) fn cost(name: impl Into<String>, unit: &'static str, target: f64) -> Self {
        Self { is_higher_better: false, ..Self::rate(name, unit, target) }
    }

    /// A cost that should be exactly `count`, whatever the peer's is. It has no ratio, since it may be zero.
    pub(crate) fn count(name: &str, unit: &'static str, count: f64) -> Self {
        Self { target: Target::Count(count), ..Self::cost(name, unit, 1.0) }
    }

    /// A cost that no peer has, set against a budget.
    pub(crate) fn budget(name: &str, unit: &'static str, budget: f64) -> Self {
        Self { values: vec![(Side::Peer, budget)], ..Self::cost(format!("{name} (peer: the budget)"), unit, 1.0) }
    }

    pub(crate) fn renamed(&self, name: &str, target: f64) -> Self {
        Self { name: name.into(), target: Target::Ratio(target), ..self.clone() }
    }

    pub(crate) fn add(&mut self, side: Side, value: f64) {
        self.values.push((side, value));
    }

    pub(crate) fn to_json(&self) -> Value {
        let (ours, peer) = (self.summary(Side::Ours), self.summary(Side::Peer));
        let (target, target_is) = match self.target {
            Target::Ratio(ratio) => (ratio, "ratio"),
            Target::Count(count) => (count, "count"),
        };
        json!({
            "case": self.name,
            "unit": self.unit,
            "ours": ours.map(|it| it.median),
            "ours_spread": ours.and_then(|it| it.spread),
            "peer": peer.map(|it| it.median),
            "peer_spread": peer.and_then(|it| it.spread),
            "ratio": self.ratio(),
            "target": target,
            "target_is": target_is,
            "met": self.met(),
        })
    }

    fn values_of(&self, side: Side) -> Vec<f64> {
        self.values.iter().filter(|(of, _)| *of == side).map(|(_, value)| *value).collect()
    }

    fn summary(&self, side: Side) -> Option<Summary> {
        let mut values = self.values_of(side);
        values.sort_by(f64::total_cmp);
        let range = values.last()? - values.first()?;
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Summary { median, spread: (median != 0.0).then(|| range / 2.0 / median) })
    }

    /// How many times better than the peer Decklog is.
    pub(crate) fn ratio(&self) -> Option<f64> {
        if let Target::Count(_) = self.target {
            return None;
        }
        let (ours, peer) = (self.summary(Side::Ours)?.median, self.summary(Side::Peer)?.median);
        Some(if self.is_higher_better { ours / peer } else { peer / ours })
    }

    fn met(&self) -> bool {
        match self.target {
            Target::Ratio(target) => self.ratio().is_some_and(|ratio| ratio >= target),
            Target::Count(target) => {
                let ours = self.values_of(Side::Ours);
                !ours.is_empty() && ours.iter().all(|count| *count == target)
            }
        }
    }

    fn cells(&self) -> [String; 7] {
        let figure = |side| {
            self.summary(side).map(|it| {
                let decimals = if it.median < 10.0 { 2 } else { usize::from(it.median < 100.0) };
                let median = match self.target {
                    Target::Ratio(_) => format!("{:.decimals$}", it.median),
                    // One too many in a thousand misses the target, so it must show.
                    Target::Count(_) => rounded(it.median, 4).to_string(),
                };
                match it.spread {
                    Some(spread) => format!("{median} ±{:.0}%", spread * 100.0),
                    None => median,
                }
            })
        };
        let target = match self.target {
            Target::Ratio(ratio) => format!("{}x", rounded(ratio, 2)),
            Target::Count(count) => format!("exactly {count}"),
        };
        [
            self.name.to_owned(),
            self.unit.to_owned(),
            figure(Side::Ours).unwrap_or_default(),
            figure(Side::Peer).unwrap_or_default(),
            self.ratio().map(|ratio| format!("{ratio:.2}x")).unwrap_or_default(),
            target,
            if self.met() { "yes" } else { "no" }.to_owned(),
        ]
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (value * scale).round() / scale
}

/// A Markdown table, aligned so that it reads in a terminal too.
pub(crate) fn table(rows: &[Row]) -> String {
    let mut lines = vec![["Case", "Unit", "Decklog", "Peer", "Times better", "Target", "Met"].map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths: [usize; 7] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let format_line = |line: &[String; 7]| {
        let cells: Vec<_> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(format_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_always_means_that_decklog_is_ahead() {
        let judge = |mut row: Row| {
            [30.0, 10.0, 11.0].into_iter().for_each(|value| row.add(Side::Ours, value));
            [40.0, 48.0].into_iter().for_each(|value| row.add(Side::Peer, value));
            (row.ratio(), row.met())
        };
        assert_eq!(judge(Row::cost("", "", 4.0)), (Some(4.0), true));
        assert_eq!(judge(Row::rate("", "", 1.0)), (Some(0.25), false));
    }

    #[test]
    fn a_count_of_zero_prints_plainly_and_must_hold_in_every_repeat() {
        let mut row = Row::count("Applies", "applies", 0.0);
        row.add(Side::Peer, 500.0);
        row.add(Side::Ours, 0.0);
        row.add(Side::Ours, 0.0);
        assert_eq!(row.cells(), ["Applies", "applies", "0", "500 ±0%", "", "exactly 0", "yes"]);
        assert!(!crate::chart::svg(&[row.clone()]).contains("Applies"));
        row.add(Side::Ours, 1.0);
        assert_eq!(row.cells(), ["Applies", "applies", "0", "500 ±0%", "", "exactly 0", "no"]);
    }
}
