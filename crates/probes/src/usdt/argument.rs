//! Translates an assembler's operand into the fetch syntax of the kernel's probes.

/// How to read one argument at one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// Where it is, such as `%di`, `-16(%bp)` or the constant `\5`.
    pub fetch: String,
    /// Its size: 1, 2, 4 or 8.
    pub bytes: u8,
    /// Whether it is signed.
    pub is_signed: bool,
}

impl Argument {
    /// Parses `SIZE@OPERAND`. The kernel cannot fetch floating-point registers, nor scale an index.
    pub(super) fn parse(text: &str, variable_offset: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let (size, operand) = text.split_once('@').unwrap_or(("8", text));
        let size: i8 = size.parse().ok()?;
        let fetch = if let Some(constant) = integer(operand.trim_start_matches(['$', '#'])) {
            format!("\\{constant}")
        } else if let Some(sum) = operand.strip_suffix("(%rip)") {
            let mut offset = 0_u64;
            for term in sum.split('+') {
                let value = integer(term).map(i64::cast_unsigned);
                offset = offset.wrapping_add(value.or_else(|| variable_offset(term))?);
            }
            format!("@+{:#x}", i64::try_from(offset).ok()?)
        } else if let Some((offset, base)) = memory(operand) {
            let offset = if offset.is_empty() {
                0
            } else {
                integer(offset)?
            };
            format!("{offset:+}(%{})", register(base)?)
        } else {
            format!("%{}", register(operand)?)
        };
        Some(Self {
            fetch,
            bytes: Some(size.unsigned_abs()).filter(|it| [1, 2, 4, 8].contains(it))?,
            is_signed: size < 0,
        })
    }

    /// Whether the compiler knew its value.
    pub fn is_constant(&self) -> bool {
        self.fetch.starts_with('\\')
    }

    /// Its type in the fetch syntax, such as `s32`.
    pub fn kernel_type(&self) -> String {
        let sign = if self.is_signed { 's' } else { 'u' };
        format!("{sign}{}", 8 * self.bytes)
    }
}

/// The offset and the register of `-16(%rbp)` or `[sp,16]`.
fn memory(operand: &str) -> Option<(&str, &str)> {
    match operand.strip_prefix('[') {
        Some(inside) => {
            let inside = inside.strip_suffix(']')?;
            let (base, offset) = inside.split_once(',').unwrap_or((inside, ""));
            Some((offset.trim_start_matches('#'), base))
        }
        None => operand.strip_suffix(')')?.split_once('('),
    }
}

fn integer(text: &str) -> Option<i64> {
    let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |it| (it, -1));
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    Some(magnitude.ok()?.cast_signed().wrapping_mul(sign))
}

/// The kernel's name for the register of which `name` is the low part.
fn register(name: &str) -> Option<String> {
    let number = |digits: &str, range: std::ops::RangeInclusive<u8>| {
        digits.parse().ok().filter(|it| range.contains(it))
    };
    let Some(name) = name.strip_prefix('%') else {
        return match name {
            "sp" => Some(name.into()),
            _ => Some(format!(
                "x{}",
                number(name.strip_prefix(['x', 'w'])?, 0..=30)?
            )),
        };
    };
    let numbered = name
        .strip_prefix('r')
        .map(|it| it.trim_end_matches(['d', 'w', 'b']));
    if let Some(number) = numbered.and_then(|digits| number(digits, 8..=15)) {
        return Some(format!("r{number}"));
    }
    let is_part_of = |whole: &&str| {
        name.strip_prefix(['r', 'e']).unwrap_or(name) == *whole
            || name.strip_suffix('l') == Some(whole.trim_end_matches('x'))
    };
    let wholes = ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp"];
    wholes.into_iter().find(is_part_of).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_of_both_processors_become_fetches() {
        let translate = |text| {
            let argument = Argument::parse(text, |name| (name == "total").then_some(0x4000))?;
            Some(format!("{}:{}", argument.fetch, argument.kernel_type()))
        };
        for (operand, fetch) in [
            ("-4@%eax", "%ax:s32"),
            ("1@%sil", "%si:u8"),
            ("-1@%dl", "%dx:s8"),
            ("2@%r13w", "%r13:u16"),
            ("8@-16(%rbp)", "-16(%bp):u64"),
            ("8@(%r12)", "+0(%r12):u64"),
            ("-4@$-5", "\\-5:s32"),
            ("-8@8+total(%rip)", "@+0x4008:s64"),
            ("-4@x19", "%x19:s32"),
            ("8@[sp,16]", "+16(%sp):u64"),
            ("4@[x1]", "+0(%x1):u32"),
            ("4@7", "\\7:u32"),
        ] {
            assert_eq!(translate(operand).as_deref(), Some(fetch), "{operand}");
        }
        for operand in [
            "8f@%xmm0",
            "1@%ah",
            "8@(%rax,%rdx,8)",
            "3@%eax",
            "8@other(%rip)",
            "8@[x0,x1]",
        ] {
            assert_eq!(translate(operand), None, "{operand}");
        }
    }
}
