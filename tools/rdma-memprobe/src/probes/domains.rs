//! A key works only within its protection domain: ibv_alloc_pd(3), and the InfiniBand
//! specification on domains and on shared receive queues.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{AccessFlags, Capacity, QpSpec, Srq, Window};

use crate::arena::{Arena, page};
use crate::tester::Tester;
use crate::way::Role;

pub(super) fn other(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, all) = (Arena::new(1)?, tester.all_flags);
    let (_region, own) = tester.register(&arena, (0, page()), all)?;
    let mut domains = vec![("a region of another domain", tester.other_domain()?)];
    if !context.has_peer() {
        domains.push(("a region of the partner's domain", tester.ends[1].domain.clone()));
    }
    for (name, domain) in domains {
        let (_foreign_region, foreign) = tester.register_in(&domain, &arena, (0, page()), all)?;
        tester.each_way(roles, |tester, way| {
            tester.check("a region of the queue pair's domain", way, &own.sample(way))?;
            tester.check(name, way, &foreign.sample(way).barred())
        })?;
    }
    tester.finish("the same bytes were reached under the queue pair's domain, and under no other")
}

/// An SRQ's receives belong to its domain, and not to that of the queue pair that takes one.
pub(super) fn of_shared_queue(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let ways = tester.ways(&[Role::SharedReceive]);
    let &way =
        ways.first().ok_or_else(|| Finding::skip("the device has no shared receive queues"))?;
    let (arena, domain, flags) = (Arena::new(1)?, tester.other_domain()?, AccessFlags::LOCAL_WRITE);
    let (_of_srq, of_srq) = tester.register_in(&domain, &arena, (0, page()), flags)?;
    let (_of_qp, of_qp) = tester.register(&arena, (0, page()), flags)?;
    tester.ends[0].srq_domain = domain;
    tester.link(way).map_err(|_| {
        Finding::skip("the device takes no SRQ of another domain than its queue pair's")
    })?;
    tester.check("a receive in the SRQ's domain", way, &of_srq.sample(way))?;
    tester.check("a receive in the queue pair's domain", way, &of_qp.sample(way).barred())?;
    tester.finish("an SRQ's receives were checked against its own domain")
}

pub(super) fn busy(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (device, arena) = (&context.port.device, Arena::new(1)?);
    let mut check =
        |user: &str, make: &dyn Fn(&Tester<'_>, &_) -> Probed<Box<dyn std::any::Any>>| {
            tester.case(user, |tester| {
                let domain = tester.other_domain()?;
                let _user = make(tester, &domain)?;
                let freed =
                    format!("ibv_dealloc_pd freed a domain with {user} in it; expected a refusal");
                context.must_not_free(&domain, Finding::fail(freed));
                Ok(())
            })
        };
    check("a region", &|tester, domain| {
        Ok(Box::new(tester.register_in(domain, &arena, (0, page()), AccessFlags::NONE)?))
    })?;
    check("a queue pair", &|tester, domain| {
        let capacity = Capacity { sends: 1, receives: 1, send_sges: 1, inline: 0 };
        let spec =
            QpSpec::new(domain, device.reliable_transport(), capacity, &tester.ends[0].queue.cq);
        Ok(Box::new(context.queue_pair(&spec)?))
    })?;
    if device.limits.srq_depth > 0 {
        check("an SRQ", &|_, domain| Ok(Box::new(Srq::with_sges(domain, 1, 1)?)))?;
    }
    for kind in device.window_types()? {
        check(&format!("a window of {kind}"), &|_, domain| {
            Ok(Box::new(Window::new(domain, kind)?))
        })?;
    }
    tester.finish("a domain with anything in it could not be freed")
}
