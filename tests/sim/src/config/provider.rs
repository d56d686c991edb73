//! The real providers that can run in place of the simulator's own verbs.

use super::faults::{Fault, Faults};

#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Provider {
    Efa,
    Mlx4,
    Mlx5,
}

/// Faults in what libibverbs or a provider does, which the real ones leave no room for.
const FAULTS_OF_LIBRARIES: &[Fault] = {
    use Fault::*;
    &[
        Inline928,
        InlineClamp,
        InlineAny,
        InlineRefuse,
        InlineLate,
        InlineTruncate,
        InlineLkey,
        PollFull,
        PollExcess,
        PollPastEnd,
        PollNegative,
        PollBlocks,
        ReorderCompletion,
        SqOverwrite,
        RqOverwrite,
        SrqOverwrite,
        BadWr,
        QueueClamp,
        QueueShort,
        SlotsLeak,
        ChannelBlocks,
        DestroyUnacked,
        AckIgnored,
        WrListError,
        WrListStall,
        UcNoErrno,
    ]
};

/// Faults that only libefa's polls are given.
const FAULTS_OF_POLLS: &[Fault] = &[Fault::RepeatCompletion, Fault::WrongId];

impl Provider {
    /// The slots of a send queue that mlx4 does not count in `max_qp_wr`.
    pub(crate) const MLX4_SPARE_SLOTS: u32 = 33;

    pub(super) fn named(name: &str) -> Result<Self, String> {
        let found =
            [Self::Efa, Self::Mlx4, Self::Mlx5].into_iter().find(|it| it.name() == name.trim());
        found.ok_or_else(|| format!("'{name}' is not one of efa, mlx4, mlx5"))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Efa => "efa",
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The kernel's module for the PCI function.
    pub(super) fn driver(self) -> &'static str {
        match self {
            Self::Efa => "efa",
            Self::Mlx4 => "mlx4_core",
            Self::Mlx5 => "mlx5_core",
        }
    }

    /// Amazon or Mellanox, on the PCI bus.
    pub(crate) fn vendor(self) -> u32 {
        match self {
            Self::Efa => 0x1d0f,
            Self::Mlx4 | Self::Mlx5 => 0x15b3,
        }
    }

    /// The PCI device number: a second-generation EFA's, a ConnectX-3 Pro's or a ConnectX-5's.
    pub(crate) fn part(self) -> u32 {
        match self {
            Self::Efa => 0xefa1,
            Self::Mlx4 => 0x1007,
            Self::Mlx5 => 0x1017,
        }
    }

    pub(super) fn abi_version(self) -> u32 {
        match self {
            Self::Mlx4 => 4,
            Self::Efa | Self::Mlx5 => 1,
        }
    }

    /// The most requests in a queue, and SGEs in a request.
    pub(super) fn limits(self) -> (u32, u32) {
        match self {
            Self::Efa => (4096, 2),
            Self::Mlx4 => (16_384 - Self::MLX4_SPARE_SLOTS, 32),
            Self::Mlx5 => (32_768, 30),
        }
    }

    pub(super) fn allows(self, faults: &Faults) -> Result<(), String> {
        let refusal =
            |fault| Err(format!("{fault} cannot be put into the real lib{}", self.name()));
        let of_polls = faults.first_of(FAULTS_OF_POLLS).filter(|_| self != Self::Efa);
        faults.first_of(FAULTS_OF_LIBRARIES).or(of_polls).map_or(Ok(()), refusal)
    }
}
