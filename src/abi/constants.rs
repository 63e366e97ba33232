//! The constants of the three ABIs. A test checks each against the real `mpi.h`.

use super::{Abi, Handle, library};

macro_rules! handles {
    ($($name:ident = $open_mpi:literal, $mpich:literal, $standard:literal;)*) => {
        /// Predefined handles, each named as in `mpi.h` without `MPI_`.
        pub struct Handles {
            $(pub $name: Handle,)*
        }

        impl Handles {
            pub fn of(abi: Abi) -> Self {
                let pick = |symbol, mpich: u32, standard| match abi {
                    Abi::OpenMpi => Handle(library::data(symbol)),
                    Abi::Mpich => Handle(mpich as i32 as usize),
                    Abi::Standard => Handle(standard),
                };
                Self { $($name: pick($open_mpi, $mpich, $standard),)* }
            }

            pub fn listing(&self) -> Vec<(&'static str, Handle)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

macro_rules! numbers {
    ($($name:ident = $values:expr;)*) => {
        /// Integer constants, each named as in `mpi.h` without `MPI_`, and the sizes of types.
        pub struct Numbers {
            $(pub $name: i32,)*
        }

        impl Numbers {
            pub fn of(abi: Abi) -> Self {
                Self { $($name: $values[abi as usize],)* }
            }

            pub fn listing(&self) -> Vec<(&'static str, i32)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

// Open MPI's symbol, MPICH's value, the standard's value.
handles! {
    comm_world = c"ompi_mpi_comm_world", 0x44000000, 0x101;
    comm_self = c"ompi_mpi_comm_self", 0x44000001, 0x102;
    comm_null = c"ompi_mpi_comm_null", 0x04000000, 0x100;
    request_null = c"ompi_request_null", 0x2c000000, 0x180;
    message_null = c"ompi_message_null", 0x2c000000, 0x128;
    message_no_proc = c"ompi_message_no_proc", 0x6c000000, 0x129;
    datatype_null = c"ompi_mpi_datatype_null", 0x0c000000, 0x200;
    info_null = c"ompi_mpi_info_null", 0x1c000000, 0x130;
    errors_return = c"ompi_mpi_errors_return", 0x54000001, 0x143;
    byte = c"ompi_mpi_byte", 0x4c00010d, 0x247;
    packed = c"ompi_mpi_packed", 0x4c00010f, 0x207;
    char = c"ompi_mpi_char", 0x4c000101, 0x243;
    signed_char = c"ompi_mpi_signed_char", 0x4c000118, 0x244;
    unsigned_char = c"ompi_mpi_unsigned_char", 0x4c000102, 0x245;
    short = c"ompi_mpi_short", 0x4c000203, 0x208;
    unsigned_short = c"ompi_mpi_unsigned_short", 0x4c000204, 0x20c;
    int = c"ompi_mpi_int", 0x4c000405, 0x209;
    unsigned = c"ompi_mpi_unsigned", 0x4c000406, 0x20d;
    long = c"ompi_mpi_long", 0x4c000807, 0x20a;
    unsigned_long = c"ompi_mpi_unsigned_long", 0x4c000808, 0x20e;
    long_long_int = c"ompi_mpi_long_long_int", 0x4c000809, 0x20b;
    unsigned_long_long = c"ompi_mpi_unsigned_long_long", 0x4c000819, 0x20f;
    int8_t = c"ompi_mpi_int8_t", 0x4c000137, 0x240;
    int16_t = c"ompi_mpi_int16_t", 0x4c000238, 0x248;
    int32_t = c"ompi_mpi_int32_t", 0x4c000439, 0x250;
    int64_t = c"ompi_mpi_int64_t", 0x4c00083a, 0x258;
    uint8_t = c"ompi_mpi_uint8_t", 0x4c00013b, 0x241;
    uint16_t = c"ompi_mpi_uint16_t", 0x4c00023c, 0x249;
    uint32_t = c"ompi_mpi_uint32_t", 0x4c00043d, 0x251;
    uint64_t = c"ompi_mpi_uint64_t", 0x4c00083e, 0x259;
    float = c"ompi_mpi_float", 0x4c00040a, 0x210;
    double = c"ompi_mpi_double", 0x4c00080b, 0x214;
    c_float_complex = c"ompi_mpi_c_float_complex", 0x4c000840, 0x212;
    c_double_complex = c"ompi_mpi_c_double_complex", 0x4c001041, 0x216;
    integer = c"ompi_mpi_integer", 0x4c00041b, 0x219;
    integer4 = c"ompi_mpi_integer4", 0x4c000430, 0x2d1;
    integer8 = c"ompi_mpi_integer8", 0x4c000831, 0x2d9;
    real = c"ompi_mpi_real", 0x4c00041c, 0x21a;
    real4 = c"ompi_mpi_real4", 0x4c000427, 0x2d2;
    real8 = c"ompi_mpi_real8", 0x4c000829, 0x2da;
    double_precision = c"ompi_mpi_dblprec", 0x4c00081f, 0x21c;
    complex = c"ompi_mpi_cplex", 0x4c00081e, 0x21b;
    double_complex = c"ompi_mpi_dblcplex", 0x4c001022, 0x21d;
    short_int = c"ompi_mpi_short_int", 0x8c000003, 0x22c;
    sum = c"ompi_mpi_op_sum", 0x58000003, 0x021;
    prod = c"ompi_mpi_op_prod", 0x58000004, 0x024;
    min = c"ompi_mpi_op_min", 0x58000002, 0x022;
    max = c"ompi_mpi_op_max", 0x58000001, 0x023;
    land = c"ompi_mpi_op_land", 0x58000005, 0x030;
    lor = c"ompi_mpi_op_lor", 0x58000007, 0x031;
    lxor = c"ompi_mpi_op_lxor", 0x58000009, 0x032;
    band = c"ompi_mpi_op_band", 0x58000006, 0x028;
    bor = c"ompi_mpi_op_bor", 0x58000008, 0x029;
    bxor = c"ompi_mpi_op_bxor", 0x5800000a, 0x02a;
    replace = c"ompi_mpi_op_replace", 0x5800000d, 0x03c;
    no_op = c"ompi_mpi_op_no_op", 0x5800000e, 0x03d;
}

// Open MPI, MPICH, the standard.
numbers! {
    handle_size = [8, 4, 8];
    status_size = [24, 20, 32];
    status_source_offset = [0, 8, 0];
    in_place = [1, -1, 1];
    status_ignore = [0, 1, 0];
    any_source = [-1, -2, -1];
    any_tag = [-1, -1, -2];
    proc_null = [-2, -1, -3];
    root = [-4, -3, -4];
    undefined = [-32766, -32766, -32766];
    thread_multiple = [3, 3, 4096];
    err_count = [2, 2, 2];
    err_type = [3, 3, 3];
    err_comm = [5, 5, 5];
    err_request = [7, 19, 7];
    err_truncate = [15, 14, 15];
    err_other = [16, 15, 16];
    err_in_status = [18, 17, 19];
    err_no_mem = [39, 34, 39];
    err_unsupported_operation = [52, 44, 55];
    err_rma_attach = [69, 56, 46];
    combiner_named = [0, 1, 101];
    combiner_dup = [1, 2, 102];
    combiner_contiguous = [2, 3, 103];
    combiner_vector = [3, 4, 104];
    combiner_hvector = [5, 6, 105];
    combiner_indexed = [6, 7, 106];
    combiner_hindexed = [8, 9, 107];
    combiner_indexed_block = [9, 10, 108];
    combiner_hindexed_block = [18, 19, 109];
    combiner_struct = [11, 12, 110];
    combiner_subarray = [12, 13, 111];
    combiner_darray = [13, 14, 112];
    combiner_f90_real = [14, 15, 113];
    combiner_f90_complex = [15, 16, 114];
    combiner_f90_integer = [16, 17, 115];
    combiner_resized = [17, 18, 116];
    order_c = [0, 56, 12];
    distribute_cyclic = [1, 122, 18];
    distribute_none = [2, 123, 16];
    distribute_dflt_darg = [-1, -49767, 19];
    cart = [1, 2, 211];
    graph = [2, 1, 212];
    dist_graph = [3, 3, 213];
    win_base = [7, 0x6600_0001, 601];
    win_model = [11, 0x6600_0009, 605];
    win_separate = [1, 1, 322];
    lock_exclusive = [1, 234, 301];
}
