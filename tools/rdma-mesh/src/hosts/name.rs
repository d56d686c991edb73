//! One host. Its name holds nothing that a shell or a launcher could take for an option or a command.

use std::net::Ipv6Addr;

#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// What the launcher is given, perhaps with `user@`.
    pub(crate) login: String,
    pub(crate) name: String,
}

impl Host {
    pub(super) fn parse(word: &str) -> Result<Self, String> {
        let (user, name) = word.split_at(word.rfind('@').map_or(0, |at| at + 1));
        let is_ipv6 = name.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        // MPICH writes the slots as name:8.
        let slots = name.split_once(':').filter(|(_, slots)| !is_ipv6 && is_number(slots));
        let name = slots.map_or(name, |(name, _)| name);
        let plain = |text: &str, also: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || "_:".contains(c))
                && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        let sound = plain(name, if is_ipv6 { "._-:%" } else { "._-/" }) && !name.contains("..");
        if !sound || !(user.is_empty() || plain(user, "._-@")) {
            return Err(format!(
                "'{word}' is not a host; a name has letters, digits and . _ - /, \
                 and starts with a letter or a digit"
            ));
        }
        Ok(Self { login: format!("{user}{name}"), name: name.into() })
    }

    /// What two spellings of one host have in common.
    pub(super) fn key(&self) -> String {
        self.name.trim_end_matches('.').to_ascii_lowercase()
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
