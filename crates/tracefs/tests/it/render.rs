use tracefs::{Abi, Format, Kernel, Renderer, Value};

use crate::format_with;

const LITTLE: Abi = Abi {
    big_endian: false,
    long_size: 8,
};

struct TinyKernel;

impl Kernel for TinyKernel {
    fn write_symbol(&mut self, address: u64, out: &mut Vec<u8>) -> Option<u64> {
        let offset = address.checked_sub(0x1000)?;
        out.extend(b"schedule");
        Some(offset)
    }

    fn string(&self, address: u64) -> Option<&[u8]> {
        (address == 0x2000).then_some(b"%c %s=%5d %llx\n")
    }
}

fn render(format: &Format, abi: Abi, fields: &[&[u8]]) -> String {
    let payload = [&[0; 4], &fields.concat()[..]].concat();
    let mut out = Vec::new();
    Renderer::new(format, abi).render(&payload, &mut TinyKernel, &mut out);
    String::from_utf8(out).unwrap()
}

fn render_int(print: &str, value: i32) -> String {
    let format = format_with(&[("int x", 4, true)], print);
    render(&format, LITTLE, &[&value.to_le_bytes()])
}

#[test]
fn integers_follow_c() {
    for (print, value, expected) in [
        (
            r#""%d %u %hhx", REC->x, REC->x, REC->x"#,
            -1,
            "-1 4294967295 ff",
        ),
        (
            r#""%5d|%-5d|%05d|%+d", REC->x, REC->x, REC->x, -REC->x"#,
            -3,
            "   -3|-3   |-0003|+3",
        ),
        (
            r#""%#06x %.3X %o%% %*d", REC->x, REC->x, REC->x, 4, 1"#,
            26,
            "0x001a 01A 32%    1",
        ),
        (r#""%d %d", REC->x < 0, REC->x < 0U"#, -1, "1 0"),
        (r#""%lu", ((unsigned int) ((REC)->x)) >> 28"#, -1, "15"),
        (r#""%d", 1 + 2 * REC->x << 1 | 1 && !0"#, 2, "1"),
        (
            r#""%c%c", REC->x & 1 ? 'Y' : '-', REC->x & 2 ? 'Y' : '-'"#,
            2,
            "-Y",
        ),
        (
            r#""%x", __builtin_constant_p(REC->x) ? 0 : __fswab16(REC->x)"#,
            0x86dd,
            "dd86",
        ),
        (
            r#""%ps %pS %pS %p", REC->x, REC->x, 5, (void *)0"#,
            0x1010,
            "schedule schedule+0x10 0x5 (nil)",
        ),
    ] {
        assert_eq!(render_int(print, value), expected, "{print}");
    }
}

#[test]
fn tables_name_values_and_keep_the_rest_as_numbers() {
    let flags =
        r#""%s", __print_flags(REC->x, "|", {(gfp_t)(1 | 2), "AB"}, {1, "A"}, {UNKNOWN, "U"})"#;
    assert_eq!(render_int(flags, 3), "AB");
    assert_eq!(render_int(flags, 9), "A|0x8");
    let symbolic = r#""%s", __print_symbolic(REC->x, {-2, "ENOENT"}, {TIMER_SOFTIRQ, "TI" "MER"})"#;
    assert_eq!(render_int(symbolic, -2), "ENOENT");
    assert_eq!(render_int(symbolic, 1), "TIMER");
    assert_eq!(render_int(symbolic, 17), "0x11");
}

#[test]
fn what_is_beyond_us_never_hides_a_field() {
    let deep = format!(r#""%d", {}REC->x{}"#, "(".repeat(9999), ")".repeat(9999));
    let long = format!(r#""%d", REC->x{}"#, "+1".repeat(9999));
    for print in [
        r#""%u ms", jiffies_to_msecs(REC->x)"#,
        r#""%d", 1 / (REC->x - 5)"#,
        "\"%d",
        &deep,
        &long,
    ] {
        assert_eq!(render_int(print, 5), "x=5");
    }
    let page = r#""page=%p pfn=%d", (struct page *)4096 + REC->x, REC->x"#;
    assert_eq!(render_int(page, 5), "page=? pfn=5");
}

#[test]
fn dynamic_data_is_found_in_either_byte_order() {
    let fields = [
        ("__data_loc char[] name", 4, false),
        ("__rel_loc unsigned long[] mask", 4, false),
    ];
    let print = r#""%-4s|%.1s %s %s", __get_str(name), __get_str(name), __get_rel_bitmask(mask),
        __print_array(__get_rel_dynamic_array(mask), 2, sizeof(long))"#;
    let format = format_with(&fields, print);
    let big = Abi {
        big_endian: true,
        long_size: 4,
    };
    let payload: [&[u8]; 4] = [
        &[0, 3, 0, 12],
        &[0, 8, 0, 3],
        b"ab\0",
        &[0, 0, 0, 1, 0, 0, 0, 2],
    ];
    assert_eq!(
        render(&format, big, &payload),
        "ab  |a 00000002,00000001 {0x1,0x2}"
    );
    assert_eq!(render(&format, big, &payload[..3]), "name=ab mask=?");
}

#[test]
fn pointer_extensions_print_their_data() {
    let bytes = [
        10, 0, 0, 80, 0, 0, 0, 0, 0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1,
    ];
    for (directive, expected) in [
        ("%pI4", "10.0.0.80"),
        ("%pI6c", "a00:50::2001:db8:0:0"),
        ("%pISpc", "[2001:db8::1]:80"),
        ("%pM", "0a:00:00:50:00:00"),
        ("%pUl", "5000000a-0000-0000-2001-0db800000000"),
        ("%4phD", "0a-00-00-50"),
        ("%32pbl", "1,3,28,30"),
    ] {
        let format = format_with(
            &[("u8 data[20 + 4]", 24, false)],
            &format!(r#""{directive}", REC->data"#),
        );
        assert_eq!(render(&format, LITTLE, &[&bytes]), expected);
    }
}

#[test]
fn trace_printk_is_expanded() {
    let fields = [
        ("unsigned long ip", 8, false),
        ("const char * fmt", 8, false),
        ("u32 buf[]", 0, false),
    ];
    let format = Format::parse("ftrace", &crate::format_text("bprint", &fields, r#""""#)).unwrap();
    let ip = 0x1004u64.to_le_bytes();
    let template = 0x2000u64.to_le_bytes();
    let payload: [&[u8]; 5] = [&ip, &template, b"!load\0..", &[7, 0, 0, 0], &[0xff; 8]];
    assert_eq!(
        render(&format, LITTLE, &payload),
        "schedule: ! load=    7 ffffffffffffffff"
    );
}

#[test]
fn values_are_typed_by_their_declaration() {
    let format = format_with(&[("s16 pair[2]", 4, true), ("void * at", 8, false)], "");
    let payload = [0, 0, 0, 0, 0xff, 0xff, 2, 0, 9, 0, 0, 0, 0, 0, 0, 0];
    let value = |name| format.field(name).unwrap().value(&payload, LITTLE).unwrap();
    assert_eq!(value("at"), Value::Pointer(9));
    let Value::Array(pair) = value("pair") else {
        panic!("not an array")
    };
    assert!(pair.eq([Value::Signed(-1), Value::Signed(2)]));
}
