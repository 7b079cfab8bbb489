//! A copy-on-write list whose copies share every unchanged page. Each search gets a copy of
//! `Allocations`, which would otherwise cost a heap allocation for every service.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

const PAGE: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Pages<T>(Vec<Arc<[T; PAGE]>>);

impl<T: Default> Pages<T> {
    /// Creates a list of at least `length` default entries.
    pub fn new(length: usize) -> Self {
        let blank = Arc::new(std::array::from_fn(|_| T::default()));
        Self(vec![blank; length.div_ceil(PAGE)])
    }
}

impl<T> Index<usize> for Pages<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index / PAGE][index % PAGE]
    }
}

impl<T: Clone> IndexMut<usize> for Pages<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut Arc::make_mut(&mut self.0[index / PAGE])[index % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_shows_at_one_index_of_one_copy() {
        let first = Pages::<u8>::new(PAGE + 2);
        let mut second = first.clone();
        second[PAGE + 1] = 7;
        assert_eq!([second[PAGE + 1], second[1], first[PAGE + 1]], [7, 0, 0]);
    }
}
