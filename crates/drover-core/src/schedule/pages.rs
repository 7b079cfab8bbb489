//! A copy-on-write list whose copies share every unchanged page. Each search gets a copy of
//! `Allocations`, which would otherwise cost a heap allocation for every service.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

const PAGE: usize = 64;

#[derive(Clone, Debug)]
pub struct Pages<T>(Vec<Arc<Vec<T>>>);

impl<T> Pages<T> {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * PAGE + last.len())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().flat_map(|page| page.iter())
    }
}

impl<T: Clone> Pages<T> {
    pub fn push(&mut self, item: T) {
        match self.0.last_mut().filter(|last| last.len() < PAGE) {
            Some(last) => Arc::make_mut(last).push(item),
            None => self.0.push(Arc::new(vec![item])),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = Arc::make_mut(self.0.last_mut()?).pop();
        self.0.pop_if(|last| last.is_empty());
        item
    }
}

impl<T: Clone + Default> Pages<T> {
    /// Adds default entries, or drops the last ones.
    pub fn resize(&mut self, length: usize) {
        (length..self.len()).for_each(|_| drop(self.pop()));
        (self.len()..length).for_each(|_| self.push(T::default()));
    }
}

impl<T> Default for Pages<T> {
    fn default() -> Self {
        Self(Vec::new())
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
        let mut first = Pages::<u8>::default();
        first.resize(PAGE + 2);
        let mut second = first.clone();
        second[PAGE + 1] = 7;
        assert_eq!([second[PAGE + 1], second[1], first[PAGE + 1]], [7, 0, 0]);
        second.resize(PAGE);
        assert_eq!([second.len(), second.iter().count(), first.len()], [PAGE, PAGE, PAGE + 2]);
    }
}
