//! The hardware's work, done in bounded steps so that no verb is held up for long.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use rdma_sys::ibv_event_type::{IBV_EVENT_DEVICE_FATAL, IBV_EVENT_PORT_ERR};

use super::{Adapter, Core, DEVICES_DIED, PORTS_WENT_DOWN};
use crate::config::{Counter, Fault, Port, faults};
use crate::events::Event;
use crate::fabric::{Endpoint, Kind, Packet, Route};
use crate::os::{self, MILLISECOND, NEVER, Nanos};

const ROUNDS: usize = 4;
/// The most that one lane sends, or one ring delivers, in a round.
const BYTES_A_ROUND: usize = 256 * 1024;
/// How far ahead of the clock a paced link is booked.
const HORIZON: Nanos = 2 * MILLISECOND;
const CHORE_PERIOD: Nanos = 10 * MILLISECOND;

/// What came of a queue pair's turn to send.
pub(super) enum Turn {
    Sent(u32),
    /// It has nothing to send until something else happens to it.
    Idle,
    /// The way is full, for its whole lane.
    Blocked,
}

impl Core {
    /// Whether a paced link can be booked further.
    pub(super) fn link_is_free(&mut self, from: &Port, to: Option<Endpoint>, now: Nanos) -> bool {
        let booked = self.wire.switch.booked_until(from, to.map(|to| to.port));
        if booked > now + HORIZON {
            self.try_again_at(booked - HORIZON / 2);
        }
        booked <= now + HORIZON
    }

    /// Tells the sender of a request what became of it.
    pub(super) fn answer(&mut self, request: &Packet, kind: Kind, due: Nanos) {
        let answer = Packet { kind, to_qp: request.from_qp, due, length: 0, ..*request };
        self.wire.send(request.from.process, &answer, &[]);
    }
}

impl Adapter {
    /// Says whether there was anything to do.
    pub(crate) fn progress(&mut self) -> bool {
        for round in 0..ROUNDS {
            let now = os::now();
            self.core.retry_at = NEVER;
            if !(self.fire_timers(now) | self.transmit(now) | self.deliver(now)) {
                return round > 0;
            }
            self.core.wire.announce();
            self.inflict_faults();
            while let Some(number) = self.core.doomed.pop() {
                if let Some(qp) = self.qps.get_mut(&number) {
                    qp.fail_fatally(&mut self.core);
                }
            }
        }
        self.core.retry_at = 0;
        true
    }

    fn fire_timers(&mut self, now: Nanos) -> bool {
        let mut fired = false;
        while let Some(&Reverse((_, number))) = self.core.timers.peek().filter(|it| it.0.0 <= now) {
            self.core.timers.pop();
            match self.qps.get_mut(&number) {
                Some(qp) if qp.is_srd() => qp.resume_srd(&mut self.core, now),
                Some(qp) => qp.resume(&mut self.core, now),
                None => {}
            }
            fired = true;
        }
        fired
    }

    fn transmit(&mut self, now: Nanos) -> bool {
        let mut lanes = std::mem::take(&mut self.core.lanes);
        let mut worked = false;
        for lane in lanes.values_mut() {
            let mut sent = 0;
            while let Some(&number) = lane.front().filter(|_| sent < BYTES_A_ROUND) {
                let qp = self.qps.get_mut(&number);
                match qp.map_or(Turn::Idle, |qp| qp.take_turn(&mut self.core, now)) {
                    Turn::Blocked => break,
                    Turn::Idle => drop(lane.pop_front()),
                    Turn::Sent(bytes) => {
                        sent += bytes as usize + size_of::<Packet>();
                        lane.rotate_left(1);
                    }
                }
                worked = true;
            }
        }
        assert!(self.core.lanes.is_empty(), "a turn schedules nothing");
        self.core.lanes = lanes;
        worked
    }

    fn deliver(&mut self, mut now: Nanos) -> bool {
        let mut worked = false;
        while self.core.wire.next_due() <= now {
            let next = *self.core.wire.waiting().next().expect("one is due");
            self.core.wire.stalled = self.should_hold(&next, now);
            if self.core.wire.stalled {
                return worked;
            }
            let (packet, payload) = self.core.wire.take_next().expect("one is due");
            self.dispatch(&packet, &payload, now);
            worked = true;
        }
        for ring in self.inbox.rings() {
            let mut taken = 0;
            let mut take = |packet: &Packet, payload: &[u8]| {
                if packet.due > now {
                    now = os::now();
                }
                taken += payload.len() + size_of::<Packet>();
                if packet.due > now || packet.due >= self.core.wire.next_due() {
                    self.core.wire.keep(packet, payload);
                } else if taken > BYTES_A_ROUND || self.should_hold(packet, now) {
                    return false;
                } else {
                    self.dispatch(packet, payload, now);
                }
                true
            };
            while ring.offer(&mut take) {
                worked = true;
            }
            if let Some(sender) = ring.waiting_sender() {
                self.core.wire.offer_room(sender);
            }
        }
        worked
    }

    /// The queue pairs that a packet is for.
    fn recipients<'a>(&'a self, packet: &'a Packet) -> &'a [u32] {
        let Route { dgid, dlid, ethernet, .. } = packet.route;
        if packet.is_multicast() {
            self.groups.get(&(dgid, if ethernet { 0 } else { dlid })).map_or(&[], Vec::as_slice)
        } else {
            std::slice::from_ref(&packet.to_qp)
        }
    }

    /// Whether a message from another process should wait for a receiver that has fallen behind.
    fn should_hold(&mut self, packet: &Packet, now: Nanos) -> bool {
        let is_behind = |qp| self.qps.get(qp).is_some_and(|qp| qp.is_behind(&self.core, now));
        let hold = packet.kind == Kind::Request
            && packet.op.needs_receive()
            && packet.from.process != self.core.wire.switch.me
            && self.recipients(packet).iter().any(is_behind);
        if hold {
            self.core.try_again_at(now + MILLISECOND);
        }
        hold
    }

    fn dispatch(&mut self, packet: &Packet, payload: &[u8], now: Nanos) {
        if packet.transport == super::SRD {
            return self.dispatch_srd(packet, payload, now);
        }
        if packet.is_multicast() {
            for number in self.recipients(packet).to_vec() {
                let (qp, core) = self.qp(number);
                qp.serve(core, packet, payload, now);
            }
            return;
        }
        match (self.qps.get_mut(&packet.to_qp), packet.kind) {
            (Some(qp), Kind::Request) => qp.serve(&mut self.core, packet, payload, now),
            (Some(qp), _) => qp.hear(&mut self.core, packet, payload, now),
            (None, Kind::Request) if packet.is_reliable() => {
                self.core.answer(packet, Kind::Lost, packet.due);
            }
            (None, _) => {}
        }
    }

    /// Sets off the faults that happen once.
    fn inflict_faults(&mut self) {
        if let Some(kind) = faults().once(Fault::AsyncEvent) {
            self.tell_contexts(kind as u32);
        }
        if faults().once(Fault::PortDown).is_some() {
            PORTS_WENT_DOWN.store(true, Relaxed);
            for port in crate::config::config().host.ports() {
                self.core.counters.note(port, Counter::LinkDowned);
            }
            self.tell_contexts(IBV_EVENT_PORT_ERR as u32);
        }
        if faults().once(Fault::QpFatal).is_some() {
            self.core.doomed.extend(self.qps.keys());
        }
        if faults().once(Fault::DeviceFatal).is_some() {
            DEVICES_DIED.store(true, Relaxed);
            for (_, context) in &self.contexts {
                context.queue.push(Event { element: 0, kind: IBV_EVENT_DEVICE_FATAL as u32 });
            }
            self.qps.values_mut().for_each(|qp| qp.enter_error(&mut self.core));
        }
    }

    /// Raises an event for every port of every open context.
    fn tell_contexts(&self, kind: u32) {
        for (device, context) in &self.contexts {
            for port in &device.ports {
                context.queue.push(Event { element: port.number.into(), kind });
            }
        }
    }

    /// Publishes the counters, and gives up on what was sent to processes that have died.
    pub(super) fn do_chores(&mut self, now: Nanos) {
        if now < self.engine.next_chores {
            return;
        }
        self.engine.next_chores = now + CHORE_PERIOD;
        self.core.counters.publish();
        for peer in self.core.wire.dead_peers() {
            // Its last answers count.
            let unread = self.inbox.rings().any(|ring| ring.sender() == peer && ring.used() > 0);
            let awaited = |packet: &Packet| {
                let qp = self.qps.get(&packet.to_qp);
                qp.and_then(|qp| qp.peer(&self.core)).is_some_and(|to| to.process == peer)
            };
            if !unread && !self.core.wire.waiting().any(awaited) {
                self.core.wire.forget(peer);
                self.core.try_again_at(now);
                for qp in self.qps.values_mut() {
                    qp.lose_peer(&mut self.core, peer, now);
                    qp.lose_srd_peer(&mut self.core, peer);
                }
            }
        }
    }
}
