//! A list of byte strings in a buffer of fixed size, for where nothing may be allocated.

/// All zeros is the empty list.
#[repr(C)]
pub struct Words<const BYTES: usize> {
    length: usize,
    truncated: bool,
    bytes: [u8; BYTES],
}

impl<const BYTES: usize> Words<BYTES> {
    pub fn clear(&mut self) {
        (self.length, self.truncated) = (0, false);
    }

    /// Adds the word that `write` makes. From the first one that does not fit, none is added.
    pub fn push_with(&mut self, write: impl FnOnce(&mut &mut [u8]) -> std::io::Result<()>) {
        use std::io::Write;
        let mut free = &mut self.bytes[self.length.min(BYTES)..];
        self.truncated = self.truncated || write(&mut free).and_then(|()| free.write_all(&[0])).is_err();
        if !self.truncated {
            self.length = BYTES - free.len();
        }
    }

    pub fn push(&mut self, word: &[u8]) {
        self.push_with(|free| std::io::Write::write_all(free, word));
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        terminated(&self.bytes[..self.length.min(BYTES)])
    }
}

/// The words of `bytes` that end in a null.
pub fn terminated(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0).filter_map(|word| word.strip_suffix(&[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_keeps_a_prefix_of_whole_words() {
        let mut words = Words { length: 0, truncated: false, bytes: [0; 8] };
        ["ab", "", "too long", "c"].iter().for_each(|word| words.push(word.as_bytes()));
        assert_eq!(words.iter().collect::<Vec<_>>(), [&b"ab"[..], b""]);
        assert!(words.is_truncated());
    }
}
