//! An intercepted call: its arguments, and passing it on.
//!
//! The application vouches for its pointers, as it does to MPI. They are all read and written here.

use super::library::MOST_ARGUMENTS;
use super::{Handle, Message, Mpi, Result, Status, Symbol};
use smallvec::SmallVec;

/// An argument's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arg(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// Whose error handler hears of a failure.
#[derive(Clone, Copy, Debug)]
pub enum Scope<T> {
    Comm(T),
    Window(T),
    File(T),
    World,
}

/// How an argument differs in the large-count form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wide {
    Scalar,
    Pointer,
    Array,
}

/// One exported function, as the table describes it.
pub struct Function {
    pub real: Symbol,
    pub form: Form,
    pub scope: Scope<Arg>,
    /// Whether the application may learn from its return that other operations have ended.
    pub learns: bool,
    /// Whether another rank may learn from it how far this one has come.
    pub tells: bool,
    /// For a large-count form: the `int` form, and the arguments that differ from it.
    pub narrow: Option<(&'static Function, &'static [(Arg, Wide)])>,
}

pub type Words = SmallVec<usize, MOST_ARGUMENTS>;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub mpi: &'static Mpi,
    pub function: &'static Function,
    words: &'a [usize],
}

impl<'a> Call<'a> {
    /// # Safety
    /// The words must be arguments that the real function may be given.
    #[inline]
    pub unsafe fn new(mpi: &'static Mpi, function: &'static Function, words: &'a [usize]) -> Self {
        Self {
            mpi,
            function,
            words,
        }
    }

    #[inline]
    pub fn form(&self) -> Form {
        self.function.form
    }

    #[inline]
    pub fn is_large(&self) -> bool {
        self.function.narrow.is_some()
    }

    /// The request of a nonblocking or persistent form, and the status of a blocking one.
    #[inline]
    pub fn last(&self) -> Arg {
        Arg(self.words.len() - 1)
    }

    #[inline]
    pub fn word(&self, arg: Arg) -> usize {
        self.words[arg.0]
    }

    #[inline]
    pub fn int(&self, arg: Arg) -> i32 {
        self.word(arg) as i32
    }

    /// An argument that is an `int`, or 64 bits wide in the large-count form.
    #[inline]
    pub fn count(&self, arg: Arg) -> i64 {
        if self.is_large() {
            self.word(arg) as i64
        } else {
            self.int(arg).into()
        }
    }

    #[inline]
    pub fn handle(&self, arg: Arg) -> Handle {
        self.mpi.handle(self.word(arg))
    }

    #[inline]
    pub fn message(&self, address: Arg, count: Arg, datatype: Arg) -> Message {
        Message {
            address: self.word(address),
            count: self.count(count),
            datatype: self.handle(datatype),
        }
    }

    /// What a pointer argument points to, or `None` for a null pointer, which is MPI's to report.
    #[inline]
    pub fn slots(&self, arg: Arg) -> Option<Slots> {
        let address = self.word(arg);
        (address != 0).then_some(Slots {
            mpi: self.mpi,
            address,
        })
    }

    /// The statuses behind an argument, unless they are ignored.
    #[inline]
    pub fn statuses(&self, arg: Arg) -> Option<Slots> {
        self.slots(arg)
            .filter(|slots| slots.address != self.mpi.numbers.status_ignore as usize)
    }

    pub fn scope(&self) -> Scope<Handle> {
        match self.function.scope {
            Scope::Comm(arg) => Scope::Comm(self.handle(arg)),
            Scope::Window(arg) => Scope::Window(self.handle(arg)),
            Scope::File(arg) => Scope::File(self.handle(arg)),
            Scope::World => Scope::World,
        }
    }

    /// Passes the call to the real MPI as it came.
    #[inline]
    pub fn forward(&self) -> Result<()> {
        match self.function.narrow {
            Some(_) if !self.function.real.exists() => self.forward_narrowed(),
            // SAFETY: see `new`.
            _ => unsafe { self.function.real.call(self.words) },
        }
    }

    /// Whether the real MPI has this function, or its `int` form.
    #[inline]
    pub fn is_in_mpi(&self) -> bool {
        let Function { real, narrow, .. } = self.function;
        real.exists() || narrow.is_some_and(|(narrow, _)| narrow.real.exists())
    }

    /// Passes the call on with some arguments replaced, by values that are as valid as the old.
    #[inline]
    pub fn forward_with(&self, changes: &[(Arg, usize)]) -> Result<()> {
        self.changed(changes, |call| call.forward())
    }

    /// Runs `action` on the call with some arguments replaced, as for [`Call::forward_with`].
    #[inline]
    pub fn changed<T>(&self, changes: &[(Arg, usize)], action: impl FnOnce(Call) -> T) -> T {
        let mut words = Words::from(self.words);
        for &(arg, word) in changes {
            words[arg.0] = word;
        }
        action(Call {
            words: &words,
            ..*self
        })
    }

    /// Whether it is a large-count form with arrays that the real MPI lacks. Only its handler knows
    /// their lengths.
    #[inline]
    pub fn needs_narrow_arrays(&self) -> bool {
        self.function.narrow.is_some_and(|(_, wide)| {
            !self.function.real.exists() && wide.iter().any(|&(_, kind)| kind == Wide::Array)
        })
    }

    /// Runs `action` on the `int` form of a large-count call, and gives the arrays made for it.
    /// Programs use a large-count function as soon as its symbol exists, and ours always does.
    #[cold]
    pub fn narrowed(
        &self,
        length: impl Fn(Arg) -> usize,
        action: impl FnOnce(Call) -> Result<()>,
    ) -> Result<Vec<Vec<i32>>> {
        let (function, wide) = self.function.narrow.unwrap_or((self.function, &[]));
        let mut words = Words::from(self.words);
        let (mut pointed, mut small, mut arrays) = (None, 0i32, Vec::new());
        let fit = |count: i64| i32::try_from(count).map_err(|_| self.mpi.count_too_large(count));
        for &(arg, kind) in wide {
            match (kind, self.slots(arg)) {
                (Wide::Scalar, _) => drop(fit(self.count(arg))?),
                (Wide::Pointer, Some(slots)) => {
                    // An output may hold anything on entry.
                    small = slots.read::<i64>(0) as i32;
                    words[arg.0] = &raw mut small as usize;
                    pointed = Some(slots);
                }
                (Wide::Array, Some(slots)) if length(arg) > 0 => {
                    let array = (0..length(arg)).map(|index| fit(slots.read(index)));
                    let array: Vec<_> = array.collect::<Result<_>>()?;
                    words[arg.0] = array.as_ptr() as usize;
                    arrays.push(array);
                }
                _ => {}
            }
        }
        let result = action(Call {
            function,
            words: &words,
            ..*self
        });
        if let Some(slots) = pointed {
            slots.write(0, i64::from(small));
        }
        result.map(|()| arrays)
    }

    #[cold]
    fn forward_narrowed(&self) -> Result<()> {
        self.narrowed(|_| 0, |call| call.forward()).map(drop)
    }
}

/// An array or a single value in the application's memory.
#[derive(Clone, Copy)]
pub struct Slots {
    mpi: &'static Mpi,
    address: usize,
}

impl Slots {
    #[inline]
    pub fn read<T: Copy>(&self, index: usize) -> T {
        // SAFETY: see the module's comment.
        unsafe { (self.address as *const T).add(index).read_unaligned() }
    }

    #[inline]
    pub fn write<T: Copy>(&self, index: usize, value: T) {
        // SAFETY: see the module's comment.
        unsafe { (self.address as *mut T).add(index).write_unaligned(value) }
    }

    #[inline]
    pub fn handle(&self, index: usize) -> Handle {
        match self.mpi.numbers.handle_size {
            4 => Handle(self.read::<i32>(index) as usize),
            _ => Handle(self.read(index)),
        }
    }

    #[inline]
    pub fn set_handle(&self, index: usize, handle: Handle) {
        match self.mpi.numbers.handle_size {
            4 => self.write(index, handle.0 as i32),
            _ => self.write(index, handle.0),
        }
    }

    /// The array from its `index`th status on.
    #[inline]
    pub fn status_at(&self, index: usize) -> Slots {
        Slots {
            address: self.address + index * self.mpi.numbers.status_size as usize,
            ..*self
        }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Writes all of a status but `MPI_ERROR`, which only a failed multiple completion sets.
    #[inline]
    pub fn set_status(&self, status: &Status) {
        let error = self.mpi.status_field(2);
        let fields = self.mpi.numbers.status_size as usize / 4;
        for field in (0..fields).filter(|&field| field != error) {
            self.write(field, status.0[field]);
        }
    }

    pub fn set_status_error(&self, code: i32) {
        self.write(self.mpi.status_field(2), code);
    }
}
