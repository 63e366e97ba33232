//! Point-to-point communication.

use crate::{Job, Route, Suite};

pub fn cases(suite: &mut Suite) {
    suite.everywhere("ring", Job::new("ring.c").ranks(3).takes(Route::Express));
}
