//! The steps of a session that depend on what runs at the far end.

use std::time::Duration;

use super::Tally;
use crate::Result;
use crate::measure::agree::{self, Agreement, Meeting};
use crate::measure::peer::Frame;
use crate::measure::plan::{Amount, Burst, Plan, Side};
use crate::measure::queues::{self, InForce, Lane};
use crate::measure::report::Report;
use crate::measure::run::Run;
use crate::measure::watch::Control;

/// In the order of their calls. Those from `next_burst` on are repeated.
pub(crate) trait Partner {
    fn choose(&mut self, meeting: &Meeting, limit: Duration) -> Result<Agreement>;

    fn connect(&mut self, agreement: &mut Agreement, lanes: &mut [Lane]) -> Result<InForce>;

    /// The burst that both ends run next, given the one in this end's plan. After the last it
    /// says goodbye.
    fn next_burst(
        &mut self,
        plan: &Plan,
        side: Side,
        planned: Option<Burst>,
    ) -> Result<Option<Burst>>;

    /// Gives the far end's settings for the burst.
    fn swap_ready(&mut self, own: &Frame) -> Result<Frame>;

    fn say_go(&mut self, run: &Run<'_>);

    fn hear_go(&mut self, run: &Run<'_>) -> Result<()>;

    /// Returns when the threads have finished, and the burst's records are out.
    fn follow(&mut self, tally: &mut Tally<'_>, report: &mut Report) -> Result<()>;
}

/// Another of our own.
impl Partner for &Control {
    fn choose(&mut self, meeting: &Meeting, limit: Duration) -> Result<Agreement> {
        agree::choose(self, meeting, limit)
    }

    fn connect(&mut self, agreement: &mut Agreement, lanes: &mut [Lane]) -> Result<InForce> {
        queues::connect(self, agreement, lanes)
    }

    fn next_burst(
        &mut self,
        plan: &Plan,
        side: Side,
        planned: Option<Burst>,
    ) -> Result<Option<Burst>> {
        if side == Side::Client { call_burst(self, planned) } else { hear_burst(self, plan) }
    }

    fn swap_ready(&mut self, own: &Frame) -> Result<Frame> {
        self.swap(own)
    }

    fn say_go(&mut self, run: &Run<'_>) {
        self.send(&Frame::new("go").with("warmup", u8::from(run.burst.warmup)));
    }

    fn hear_go(&mut self, _: &Run<'_>) -> Result<()> {
        self.expect("go").map(drop)
    }

    fn follow(&mut self, tally: &mut Tally<'_>, report: &mut Report) -> Result<()> {
        tally.follow(report)
    }
}

/// The client names each burst, and says goodbye after the last.
fn call_burst(control: &Control, next: Option<Burst>) -> Result<Option<Burst>> {
    let Some(burst) = next else { return control.swap(&Frame::new("bye")).map(|_| None) };
    let frame = Frame::new("burst").with("size", burst.size).with("warmup", burst.warmup);
    control.send(&match burst.amount {
        Amount::Count(count) => frame.with("count", count),
        Amount::Time(time) => frame.with("ns", time.as_nanos()),
    });
    Ok(next)
}

fn hear_burst(control: &Control, plan: &Plan) -> Result<Option<Burst>> {
    let frame = control.next();
    match frame.kind() {
        "burst" => {}
        "bye" => {
            control.send(&frame);
            return Ok(None);
        }
        _ => return Err(frame.out_of_turn()),
    }
    let size = Some(frame.get("size")?)
        .filter(|size| plan.sizes.contains(size))
        .ok_or_else(|| frame.bad("size"))?;
    let amount = match frame.optional("count")? {
        Some(count @ 1..=0xffff_ffff_ffff) => Amount::Count(count),
        Some(_) => return Err(frame.bad("count")),
        None => Amount::Time(Duration::from_nanos(frame.get("ns")?)),
    };
    Ok(Some(Burst { size, amount, warmup: frame.get("warmup")? }))
}
