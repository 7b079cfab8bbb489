//! Both stores and the managed member, through the public interface. Nothing here asserts a timing.

mod cluster;
mod conformance;
mod embedded;
mod etcd;
mod member;
mod view;
