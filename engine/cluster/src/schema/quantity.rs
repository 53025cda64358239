//! Resource quantities, which the server rewrites: `0.5` comes back as `500m`, and `1024Mi` as `1Gi`.

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANOS: u128 = 1_000_000_000;

/// The same amount with no fraction and the largest suffix of its family, or `None` if `text` is not a quantity.
pub(super) fn canonical(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;

    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i32);
    let (decimal, binary) = (position(&DECIMAL), position(&BINARY).unwrap_or(0));
    let exponent = match decimal {
        Some(index) => index * 3 - 9,
        None if binary > 0 => 0,
        None => suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into(),
    };
    let digits = digits.checked_mul(1 << (10 * binary))?;
    let shift = exponent + 9 - fraction.len() as i32;
    let scale = 10u128.checked_pow(shift.unsigned_abs())?;
    let nanos = if shift < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };

    let reduce = |amount: u128, base: u128, most: usize| {
        let steps = (1..=most).take_while(|&steps| amount.is_multiple_of(base.pow(steps as u32))).count();
        (amount / base.pow(steps as u32), steps)
    };
    if nanos == 0 {
        return Some("0".into());
    }
    if binary > 0 && nanos.is_multiple_of(NANOS) && nanos >= 1024 * NANOS {
        let (amount, steps) = reduce(nanos / NANOS, 1024, BINARY.len() - 1);
        return Some(format!("{sign}{amount}{}", BINARY[steps]));
    }
    Some(match reduce(nanos, 1000, DECIMAL.len() - 1) {
        (amount, steps) if decimal.is_none() && binary == 0 && steps != 3 => {
            format!("{sign}{amount}e{}", steps as i32 * 3 - 9)
        }
        (amount, steps) => format!("{sign}{amount}{}", DECIMAL[steps]),
    })
}
