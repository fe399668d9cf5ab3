//! A launch's payload, as the launching thread leaves it.

use crate::record::intern::{self, ParameterSlot};

/// The start of a launch's payload. The packed arguments follow, unless they could not be read, and then any
/// `RawCall`.
pub struct LaunchHeader {
    /// An id in [`intern::KERNELS`].
    pub kernel: u32,
    pub image: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub call_bytes: u32,
}

impl LaunchHeader {
    pub const BYTES: usize = 36;

    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let ([gx, gy, gz], [bx, by, bz]) = (self.grid, self.block);
        let words = [self.kernel, self.image, gx, gy, gz, bx, by, bz, self.call_bytes].map(u32::to_ne_bytes);
        std::array::from_fn(|index| words.as_flattened()[index])
    }

    fn parse(bytes: &[u8; Self::BYTES]) -> Self {
        let [kernel, image, gx, gy, gz, bx, by, bz, call_bytes] =
            std::array::from_fn(|index| u32::from_ne_bytes(bytes.as_chunks().0[index]));
        Self { kernel, image, grid: [gx, gy, gz], block: [bx, by, bz], call_bytes }
    }
}

pub struct RawLaunch<'a> {
    pub header: LaunchHeader,
    pub name: u32,
    pub layout: Option<&'static [ParameterSlot]>,
    pub packed: &'a [u8],
    pub call: &'a [u8],
}

impl<'a> RawLaunch<'a> {
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (header, rest) = payload.split_first_chunk()?;
        let header = LaunchHeader::parse(header);
        let (packed, call) = rest.split_at_checked(rest.len().checked_sub(header.call_bytes as usize)?)?;
        let kernel = intern::KERNELS.get(header.kernel);
        let fits = |slots: &&[ParameterSlot]| slots.iter().all(|slot| slot.offset + slot.size <= packed.len());
        let layout = kernel.and_then(|kernel| kernel.parameters.as_deref()).filter(fits);
        Some(Self { header, name: kernel.map_or(0, |kernel| kernel.name), layout, packed, call })
    }

    /// With no layout, whatever was packed stands as one parameter.
    pub fn values(&self) -> impl Iterator<Item = (ParameterSlot, &'a [u8])> {
        let whole = Some(ParameterSlot { offset: 0, size: self.packed.len() });
        let whole = whole.filter(|slot| self.layout.is_none() && slot.size != 0);
        let slots = self.layout.unwrap_or_default().iter().copied().chain(whole);
        slots.map(|slot| (slot, &self.packed[slot.offset..][..slot.size]))
    }
}
