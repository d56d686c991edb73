//! perftest's TCP connection: exchanges of equal length, in which the client speaks first.
//!
//! It has no frames or heartbeats, so the watchdog is not given it. Its waits still end when the
//! watchdog ends the process.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};

use super::messages::Key;
use crate::control::{Channel, Side};
use crate::failure::Kind;
use crate::host::Port;
use crate::supervise::Activity;
use crate::{Failure, Result, Status, os};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Far more than perftest ever says before it waits for an answer.
const MAX_UNREAD: usize = 4096;
const SAME_FLAGS: &str = "see what it printed, and give both ends the same tool and flags";

pub(super) struct Wire<'a> {
    activity: &'a Activity,
    pub(super) side: Side,
    pub(super) channel: Channel,
    unread: Vec<u8>,
    /// While the peer works alone, the port whose packets show that it does.
    traffic: Option<(Port, Option<u64>)>,
    /// Why nothing more will come.
    ended: Option<String>,
    /// The status of a failure: whether the test had begun.
    pub(super) status: Status,
}

impl<'a> Wire<'a> {
    pub(super) fn new(activity: &'a Activity, side: Side, channel: Channel) -> Self {
        // Probes are the only sign of a host that has died in a long run.
        let third =
            (activity.timeout() / 3).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        let probes = TcpKeepalive::new().with_time(third).with_interval(third).with_retries(3);
        let _ = SockRef::from(&channel.reader).set_tcp_keepalive(&probes);
        Self {
            activity,
            side,
            channel,
            unread: Vec::new(),
            traffic: None,
            ended: None,
            status: Status::CouldNotStart,
        }
    }

    /// Takes in what comes within `limit`.
    pub(super) fn listen(&mut self, limit: Duration) {
        if self.ended.is_some() || !os::wait_readable(&[self.channel.reader.as_fd()], limit)[0] {
            return;
        }
        let mut bytes = [0; MAX_UNREAD];
        match self.channel.reader.read(&mut bytes) {
            Ok(0) => self.ended = Some("it closed the connection".into()),
            Ok(_) if self.unread.len() > MAX_UNREAD => {
                self.ended = Some("it talks out of turn".into())
            }
            Ok(count) => self.unread.extend(&bytes[..count]),
            Err(error) => self.ended = Some(error.to_string()),
        }
    }

    pub(super) fn unread(&self) -> usize {
        self.unread.len()
    }

    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::new(self.status, cause).of_kind(Kind::PeerLost).remedy(SAME_FLAGS)
    }

    /// Fails once the peer has gone.
    pub(super) fn check(&self) -> Result<()> {
        self.ended
            .as_ref()
            .map_or(Ok(()), |why| Err(self.failure(format_args!("the peer is gone: {why}"))))
    }

    /// Until the next message, takes packets that reach `port` for progress.
    pub(super) fn follow_traffic(&mut self, port: &Port) {
        self.traffic = Some((port.clone(), None));
    }

    /// Waits for `length` bytes, and leaves them unread.
    pub(super) fn peek(&mut self, length: usize) -> Result<&[u8]> {
        while self.unread.len() < length {
            self.check()?;
            self.listen(LOOK_EVERY);
            if let Some((port, packets)) = &mut self.traffic {
                let now = port.packets_received();
                // Without a counter only the connection can tell a long run from a dead one.
                if std::mem::replace(packets, now) != now || now.is_none() {
                    self.activity.progress();
                }
            }
        }
        self.traffic = None;
        self.activity.progress();
        Ok(&self.unread[..length])
    }

    pub(super) fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        self.peek(length)?;
        Ok(self.unread.drain(..length).collect())
    }

    /// In one piece, since perftest reads once. A failure shows in the next read.
    pub(super) fn write(&mut self, message: &[u8]) {
        let _ = self.channel.writer.write_all(message);
    }

    /// Says `own` in this end's turn, and gives what `hear` makes of the peer's.
    pub(super) fn exchange<T>(
        &mut self,
        own: &[u8],
        hear: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.side == Side::Client {
            self.write(own);
        }
        let peer = hear(self)?;
        if self.side == Side::Server {
            self.write(own);
        }
        Ok(peer)
    }

    pub(super) fn swap<const N: usize>(&mut self, own: [u8; N]) -> Result<[u8; N]> {
        let peer = self.exchange(&own, |wire| wire.read(N))?;
        Ok(std::array::from_fn(|at| peer[at]))
    }

    pub(super) fn peek_key(&mut self) -> Result<Key> {
        let length = Key::length(self.peek(Key::SHORT)?);
        let bytes = self.peek(length)?.to_vec();
        Key::decode(&bytes).ok_or_else(|| {
            self.failure("the peer sent something else where a queue pair's address was due")
                .evidence(format!("it sent '{}'", bytes[..24].escape_ascii()))
        })
    }

    pub(super) fn read_key(&mut self) -> Result<Key> {
        let key = self.peek_key()?;
        self.read(key.encode().len()).map(|_| key)
    }

    /// Gives the peer `limit` to close first, so that it meets no reset and no missing queue.
    pub(super) fn close(&mut self, limit: Duration) {
        let _ = SockRef::from(&self.channel.writer).shutdown(Shutdown::Write);
        let (activity, deadline) = (self.activity, Instant::now() + limit);
        activity.allowing(limit, || {
            while self.ended.is_none() && Instant::now() < deadline {
                self.listen(deadline.saturating_duration_since(Instant::now()));
            }
        });
    }
}
