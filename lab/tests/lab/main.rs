//! Every test that needs hosts. All but those in `harness` run the `drover` program.

/// Declares a test on that many hosts. It is ignored unless asked for, as it needs root.
macro_rules! lab_test {
    ($name:ident, $hosts:literal, $body:expr) => {
        #[test]
        #[ignore = "needs root and the packages of lab/install"]
        fn $name() {
            drover_lab::test($hosts, $body);
        }
    };
}

mod harness;
