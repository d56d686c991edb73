//! The three kinds of chart, ready to be drawn.

use crate::bars::Bars;
use crate::curves::Curves;
use crate::heat::Heat;

pub(crate) enum Chart {
    Curves(Curves),
    Bars(Bars),
    Heat(Heat),
}
