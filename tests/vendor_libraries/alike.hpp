// Whether a vendor's C type and the one that Rust declares are passed and read in the same way.
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

using i8 = int8_t;
using u8 = uint8_t;
using i32 = int32_t;
using u32 = uint32_t;
using i64 = int64_t;
using usize = size_t;
using isize = ptrdiff_t;
using c_char = char;
using c_void = void;
using Handle = void *;

template <class Theirs, class Ours> constexpr bool alike() {
    using namespace std;
    using T = remove_cv_t<Theirs>;
    if constexpr (is_same_v<Ours, void *>) {
        // Any handle or address. CUDA's device addresses are integers.
        return is_pointer_v<T> || is_same_v<T, unsigned long long>;
    } else if constexpr (is_pointer_v<T> && is_pointer_v<Ours>) {
        return alike<remove_pointer_t<T>, remove_pointer_t<Ours>>();
    } else if constexpr (is_integral_v<Ours> && (is_integral_v<T> || is_enum_v<T>)) {
        constexpr bool has_sign = !is_enum_v<T> && !is_same_v<T, char>;
        return sizeof(T) == sizeof(Ours) && (!has_sign || is_signed_v<T> == is_signed_v<Ours>);
    } else {
        return is_same_v<T, Ours>;
    }
}

template <class R, class... A, class S, class... B> constexpr bool same_call(R (*)(A...), S (*)(B...)) {
    if constexpr (sizeof...(A) == sizeof...(B)) {
        return alike<R, S>() && (alike<A, B>() && ...);
    } else {
        return false;
    }
}

// The headers rename some functions with macros, and only the new name is the right symbol.
#define QUOTE(name) #name
#define IS_SYMBOL(name) (std::string_view(#name) == QUOTE(name))
