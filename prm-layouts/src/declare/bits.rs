//! Big-endian bit fields of up to 64 bits. With a constant position, each call folds to one load or store.

/// The largest value of a field of `width` bits, for widths of 1 to 64.
#[inline(always)]
pub(crate) const fn max_value(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}

/// The bytes through which a field is reached.
struct Window {
    start: usize,
    len: usize,
    /// Bits of the window below the field.
    shift: usize,
}

impl Window {
    /// The smallest aligned word that holds the field, or else just the bytes it touches.
    #[inline(always)]
    const fn around(offset: usize, width: usize, limit: usize) -> Self {
        let (first, last) = (offset / 8, (offset + width - 1) / 8);
        let word = (last - first + 1).next_power_of_two();
        let aligned = first - first % word;
        let (start, len) = if last < aligned + word && aligned + word <= limit {
            (aligned, word)
        } else {
            (first, last - first + 1)
        };
        Self { start, len, shift: (start + len) * 8 - offset - width }
    }

    #[inline(always)]
    fn load(&self, bytes: &[u8]) -> u128 {
        // Whole words: given single bytes, the compiler loads only those that are used, one by one.
        let window = &bytes[self.start..self.start + self.len];
        if let Ok(word) = window.try_into() {
            u16::from_be_bytes(word).into()
        } else if let Ok(word) = window.try_into() {
            u32::from_be_bytes(word).into()
        } else if let Ok(word) = window.try_into() {
            u64::from_be_bytes(word).into()
        } else {
            window.iter().fold(0, |word, &byte| word << 8 | u128::from(byte))
        }
    }

    #[inline(always)]
    fn store(&self, bytes: &mut [u8], word: u128) {
        let target = &mut bytes[self.start..self.start + self.len];
        match self.len {
            1 => target[0] = word as u8,
            2 => target.copy_from_slice(&(word as u16).to_be_bytes()),
            4 => target.copy_from_slice(&(word as u32).to_be_bytes()),
            8 => target.copy_from_slice(&(word as u64).to_be_bytes()),
            len => target.copy_from_slice(&word.to_be_bytes()[size_of::<u128>() - len..]),
        }
    }
}

/// Reads a field that lies within `bytes`.
#[inline(always)]
pub(crate) fn read(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let window = Window::around(offset, width, bytes.len());
    (window.load(bytes) >> window.shift) as u64 & max_value(width)
}

/// Writes a field that lies within `bytes`. The caller has checked that `value` fits.
#[inline(always)]
pub(crate) fn write(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    let window = Window::around(offset, width, bytes.len());
    let others = window.load(bytes) & !(u128::from(max_value(width)) << window.shift);
    window.store(bytes, others | u128::from(value) << window.shift);
}
