//! What the kernel has mapped at an address.

use std::io::BufRead;

use graphwatch_protos::trace::Mapping;

pub(super) fn mapping_at(address: usize) -> Option<Mapping> {
    find(std::io::BufReader::new(std::fs::File::open("/proc/self/maps").ok()?), address)
}

fn find(mut maps: impl BufRead, address: usize) -> Option<Mapping> {
    // One buffer for all lines: nothing is freed during a crash.
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        maps.read_until(b'\n', &mut bytes).ok()?;
        let line = String::from_utf8_lossy(&bytes);
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        if (usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?).contains(&address) {
            let permissions = fields.next()?.to_owned();
            return Some(Mapping { permissions, name: fields.nth(3).unwrap_or_default().trim().to_owned() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] =
        b"1000-2000 r-xp 00000000 fe:00 42      /opt/my tools/lib\xff.so\n3000-4000 ---p 00000000 00:00 0 \n";

    #[test]
    fn an_address_is_found_in_its_mapping_only() {
        let at = |address| find(MAPS, address).map(|mapping| (mapping.permissions, mapping.name));
        assert_eq!(at(0x1fff), Some(("r-xp".into(), "/opt/my tools/lib\u{fffd}.so".into())));
        assert_eq!(at(0x3000), Some(("---p".into(), String::new())));
        assert_eq!((at(0), at(0x2000), at(0x4000)), (None, None, None));
    }
}
