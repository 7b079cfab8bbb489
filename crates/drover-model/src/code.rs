//! Enums that are stored, printed and named by hooks as stable codes, such as `host.fenced`.

/// Makes an enum, its codes and the list of them from one table.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident: $($variant:ident = $code:literal,)*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $code)] $variant,)*
            /// A newer Drover has stored this code.
            #[serde(untagged)]
            Other(String),
        }

        impl $name {
            pub(crate) const KNOWN: &[Self] = &[$(Self::$variant),*];

            pub fn code(&self) -> &str {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(self.code())
            }
        }
    };
}
pub(crate) use coded_enum;
