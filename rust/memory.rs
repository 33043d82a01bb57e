//! Large allocations, which fail with an error where `Vec` would abort.

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};

/// `len` zeros. The pages cost nothing until they are touched.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let values = bytemuck::try_zeroed_vec(len).map_err(|()| too_large::<T>(len))?;
    prefer_huge_pages(&values);
    Ok(values)
}

/// An empty vector with room for `capacity` values.
pub fn room<T>(capacity: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, capacity)?;
    Ok(values)
}

/// Makes room for `more` values.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if values.capacity() - values.len() < more {
        values.try_reserve(more).map_err(|_| too_large::<T>(more.saturating_add(values.len())))?;
        prefer_huge_pages(values);
    }
    Ok(())
}

#[inline(always)]
pub fn reserve_entries<V>(map: &mut FxHashMap<u64, V>, more: usize) -> Result<()> {
    map.try_reserve(more).map_err(|_| too_large::<(u64, V)>(more + 2 * map.len()))
}

pub fn append<T: Copy>(values: &mut Vec<T>, more: &[T]) -> Result<()> {
    reserve(values, more.len())?;
    values.extend_from_slice(more);
    Ok(())
}

/// The first `len` places of a scratch buffer, which grows as needed.
pub fn scratch<T: Zeroable + Clone>(buffer: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if buffer.len() < len {
        reserve(buffer, len - buffer.len())?;
        buffer.resize(len, T::zeroed());
    }
    Ok(&mut buffer[..len])
}

/// How many entries to ask [`prefetch_all`] for, out of a long list, before using them.
pub const PREFETCHED: usize = 128;

/// Whether a table fits the nearer caches.
#[inline(always)]
pub fn is_near<T>(table: &[T]) -> bool {
    size_of_val(table) <= 1 << 20
}

/// Fetches these entries of a table all at once, if it would fill much of the nearer caches.
#[inline(always)]
pub fn prefetch_all<T>(table: &[T], indices: impl Iterator<Item = usize>) {
    if size_of_val(table) > 1 << 19 {
        for_lines(table, indices, prefetch);
    }
}

/// The same, for entries that are about to be written. Where another core has them, this saves asking it twice.
#[inline(always)]
pub fn claim_all<T>(table: &[T], indices: impl Iterator<Item = usize>) {
    #[cfg(target_arch = "x86_64")]
    if size_of_val(table) > 1 << 16 && *HAS_PREFETCHW {
        // SAFETY: this processor has the instruction, a hint that cannot fault at any address.
        return for_lines(table, indices, |line| unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        });
    }
    prefetch_all(table, indices);
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe)] // older compilers need it
static HAS_PREFETCHW: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    // SAFETY: every x86-64 processor has CPUID, and this leaf of it.
    unsafe { std::arch::x86_64::__cpuid(0x8000_0001) }.ecx & (1 << 8) != 0
});

#[inline(always)]
fn for_lines<T>(table: &[T], indices: impl Iterator<Item = usize>, fetch: impl Fn(*const T)) {
    for entry in indices.map(|index| table.as_ptr().wrapping_add(index)) {
        fetch(entry);
        if size_of::<T>() > align_of::<T>() {
            fetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        }
    }
}

/// Asks for a cache line that will soon be read.
#[inline(always)]
pub fn prefetch<T>(#[allow(unused_variables)] address: *const T) {
    // SAFETY: a prefetch is a hint, which cannot fault at any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

fn too_large<T>(len: usize) -> Error {
    Error::OutOfMemory { bytes: len as f64 * size_of::<T>() as f64 }
}

/// Huge pages cut the cost of first touching a large table, and of reading it at random.
fn prefer_huge_pages<T>(#[allow(unused_variables, clippy::ptr_arg)] values: &Vec<T>) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 1 << 21;
        let start = values.as_ptr() as usize;
        let (from, to) = (start.next_multiple_of(HUGE_PAGE), start + values.capacity() * size_of::<T>());
        if from + HUGE_PAGE <= to {
            // SAFETY: the range lies inside the vector's allocation, and this advice changes no contents.
            unsafe { libc::madvise(from as *mut libc::c_void, (to - from) & !(HUGE_PAGE - 1), libc::MADV_HUGEPAGE) };
        }
    }
}
