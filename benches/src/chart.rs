//! The rows that have a ratio to kube-runtime, as an SVG of bars on a logarithmic scale.

use crate::report::{Row, Target};

const WIDTH: f64 = 900.0;
const ROW: f64 = 24.0;
/// Where a ratio of 1 lies, and how far each doubling goes.
const EVEN: f64 = 520.0;
const DOUBLING: f64 = 70.0;

pub(crate) fn svg(rows: &[Row]) -> String {
    let mut bars = Vec::new();
    for row in rows.iter().filter(|row| !row.name.contains("(peer:")) {
        if let (Some(ratio), Target::Ratio(target)) = (row.ratio(), row.target) {
            bars.push((row, ratio, target));
        }
    }
    let (height, x) = (ROW * (bars.len() + 2) as f64, |ratio: f64| EVEN + DOUBLING * ratio.log2());
    let bars = (1..).zip(bars).map(|(line, (row, ratio, target))| {
        let (y, left, length) = (ROW * f64::from(line) + 12.0, x(ratio).min(EVEN), (x(ratio) - EVEN).abs());
        let (colour, baseline) = (if ratio >= 1.0 { "#2b7a4b" } else { "#b5442e" }, y + 13.0);
        format!(
            "<text x='10' y='{baseline}'>{}</text><rect x='{left:.0}' y='{y}' width='{length:.0}' height='17' fill='{colour}'/>\
             <path d='M{:.0} {y}v17' stroke='black' stroke-width='2'/><text x='{}' y='{baseline}' text-anchor='end'>{ratio:.2}x</text>\n",
            row.name,
            x(target),
            WIDTH - 10.0,
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/><path d='M{EVEN} 30V{height}' stroke='grey'/>\n\
         <text x='10' y='20' font-weight='bold'>Times better than kube-runtime, on a logarithmic scale. A tick marks the target.</text>\n\
         {}</svg>\n",
        bars.collect::<String>()
    )
}
