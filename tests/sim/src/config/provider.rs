//! The real providers that can run in place of the simulator's own verbs.

use super::faults::{Fault, Faults};

#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Provider {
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
        RepeatCompletion,
        ReorderCompletion,
        WrongId,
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

impl Provider {
    /// Mellanox, on the PCI bus.
    pub(crate) const VENDOR: u32 = 0x15b3;
    /// The slots of a send queue that mlx4 does not count in `max_qp_wr`.
    pub(crate) const MLX4_SPARE_SLOTS: u32 = 33;

    pub(super) fn named(name: &str) -> Result<Self, String> {
        let found = [Self::Mlx4, Self::Mlx5].into_iter().find(|it| it.name() == name.trim());
        found.ok_or_else(|| format!("'{name}' is not one of mlx4, mlx5"))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
        }
    }

    /// The PCI device number: a ConnectX-3 Pro's or a ConnectX-5's.
    pub(crate) fn part(self) -> u32 {
        match self {
            Self::Mlx4 => 0x1007,
            Self::Mlx5 => 0x1017,
        }
    }

    pub(super) fn abi_version(self) -> u32 {
        match self {
            Self::Mlx4 => 4,
            Self::Mlx5 => 1,
        }
    }

    /// The most requests in a queue, and SGEs in a request.
    pub(super) fn limits(self) -> (u32, u32) {
        match self {
            Self::Mlx4 => (16_384 - Self::MLX4_SPARE_SLOTS, 32),
            Self::Mlx5 => (32_768, 30),
        }
    }

    pub(super) fn allows(self, faults: &Faults) -> Result<(), String> {
        let refusal =
            |fault| Err(format!("{fault} cannot be put into the real lib{}", self.name()));
        faults.first_of(FAULTS_OF_LIBRARIES).map_or(Ok(()), refusal)
    }
}
