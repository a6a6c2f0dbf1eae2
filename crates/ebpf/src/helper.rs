//! The kernel functions that a program may call.

macro_rules! helpers {
    ($($name:ident = $number:literal,)*) => {
        /// A kernel function of bpf-helpers(7).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum Helper {
            $($name = $number,)*
        }

        #[cfg(feature = "simulate")]
        pub(crate) const STAND_INS: &[(Helper, rbpf::Helper)] = &[$(
            (Helper::$name, |a, b, c, d, e| crate::simulate::call(Helper::$name, [a, b, c, d, e])),
        )*];
    };
}

helpers! {
    MapLookupElem = 1,
    MapUpdateElem = 2,
    MapDeleteElem = 3,
    KtimeGetNs = 5,
    GetPrandomU32 = 7,
    GetSmpProcessorId = 8,
    TailCall = 12,
    GetCurrentPidTgid = 14,
    GetCurrentComm = 16,
    PerfEventRead = 22,
    PerfEventOutput = 25,
    GetCurrentTask = 35,
    GetStack = 67,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    ProbeReadUserStr = 114,
    ProbeReadKernelStr = 115,
    SeqWrite = 127,
    RingbufOutput = 130,
    GetTaskStack = 141,
    TaskStorageGet = 156,
    GetCurrentTaskBtf = 158,
    Snprintf = 165,
    TaskPtRegs = 175,
    KallsymsLookupName = 179,
    Loop = 181,
    CopyFromUserTask = 191,
}
