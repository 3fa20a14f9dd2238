//! The state of one kind of object, by number.

/// Numbers come from [`Objects`](super::objects::Objects), which keeps them dense.
#[derive(Debug)]
pub(crate) struct Table<T> {
    slots: Vec<Option<Box<T>>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new() }
    }
}

impl<T> Table<T> {
    pub(crate) fn insert(&mut self, number: u32, value: T) {
        self.put(number, Box::new(value));
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(number as usize)?.as_deref()
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.slots.get_mut(number as usize)?.as_deref_mut()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub(crate) fn remove(&mut self, number: u32) {
        self.take(number);
    }

    /// Takes an object out, so that it and the rest of the table can be borrowed together. [`put`](Self::put) it back.
    pub(crate) fn take(&mut self, number: u32) -> Option<Box<T>> {
        self.slots.get_mut(number as usize)?.take()
    }

    pub(crate) fn put(&mut self, number: u32, value: Box<T>) {
        let index = number as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.slots[index] = Some(value);
    }
}
