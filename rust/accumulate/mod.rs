//! From visits to value tables.

mod fitted;
mod history;
mod marked;
mod moments;
mod nodes;
mod predict;
mod returns;
mod table;
mod visits;

pub use fitted::{Effects, Folded, MoveKeys, STOPS};
pub use history::{FEATURES, History, HistorySums, TestedMove};
pub use moments::{
    Diagnostics, Moments, OrdinaryMoments, RangedMoments, RangedWeightedMoments, ReturnMoments, Summary, VisitMoments,
    WeightedMoments, error_if_spread,
};
pub use nodes::{NodeKeys, NodeLog, NodeSums};
pub use predict::{Cells, PredictionJob, TableSpec, Tail};
pub use returns::ReturnsJob;
pub use table::{Entries, Layout, Table};
pub use visits::{Accumulator, Counting, VisitTimes};
