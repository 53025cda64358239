//! How many replicas each template has. Replicas share most of their bytes, so this decides how well they compress.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// A percentage of the Pods, and how many replicas their workloads have.
const WORKLOADS: [(usize, RangeInclusive<usize>); 5] =
    [(20, 1..=1), (30, 2..=3), (25, 4..=10), (15, 11..=50), (10, 51..=300)];

/// The sizes of the workloads of a cluster that many teams share. The shares are an estimate, not a survey.
///
/// | Pods | Replicas | Such as |
/// |---|---|---|
/// | 20% | 1 | Operators, internal tools, previews and jobs |
/// | 30% | 2 to 3 | Services that are replicated only to stay available |
/// | 25% | 4 to 10 | Services with some load |
/// | 15% | 11 to 50 | Busy services and pools of workers |
/// | 10% | 51 to 300 | DaemonSets and the largest services |
///
/// So a little over half of the workloads are single Pods, and 20,000 Pods belong to about 7,200 workloads.
pub(super) fn realistic(rng: &mut Rng, pods: usize) -> Vec<usize> {
    let mut workloads = Vec::new();
    let mut placed = 0;
    let mut percent_so_far = 0;
    for (percent, sizes) in WORKLOADS {
        percent_so_far += percent;
        let due = pods * percent_so_far / 100;
        while placed < due {
            let replicas = rng.usize(sizes.clone()).min(due - placed);
            workloads.push(replicas);
            placed += replicas;
        }
    }
    workloads
}

/// Spreads objects evenly over at most this many templates.
pub(super) fn even(templates: usize, objects: usize) -> Vec<usize> {
    (0..templates.min(objects)).map(|template| (objects - template).div_ceil(templates)).collect()
}
