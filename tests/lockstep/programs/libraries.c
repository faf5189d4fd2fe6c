/* Hand-written assembly in GMP and OpenSSL. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <gmp.h>
#include <openssl/aes.h>
#include <openssl/bn.h>
#include <openssl/sha.h>
#include <stdlib.h>

static void use_gmp(void)
{
    mpz_t factorial, root, divisor;
    mpz_inits(factorial, root, divisor, NULL);
    mpz_fac_ui(factorial, 3000);
    mpz_sqrt(root, factorial);
    mpz_gcd(divisor, root, factorial);
    mpz_tdiv_q(factorial, factorial, root);
    free(mpz_get_str(NULL, 10, factorial));
    mpz_clears(factorial, root, divisor, NULL);
}

/* The old interfaces, since starting the new ones takes millions of instructions of plain C. */
static int use_openssl(void)
{
    static unsigned char text[1 << 12], out[sizeof text], iv[AES_BLOCK_SIZE];
    SHA_CTX sha1;
    SHA256_CTX sha256;
    SHA512_CTX sha512;
    AES_KEY key;
    int good = SHA1_Init(&sha1) && SHA1_Update(&sha1, text, sizeof text) && SHA256_Init(&sha256) &&
               SHA256_Update(&sha256, text, sizeof text) && SHA512_Init(&sha512) &&
               SHA512_Update(&sha512, text, sizeof text) && SHA512_Final(out, &sha512) &&
               !AES_set_encrypt_key(out, 128, &key);
    AES_cbc_encrypt(text, out, sizeof text, &key, iv, AES_ENCRYPT);
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *modulus = BN_get_rfc2409_prime_1024(NULL), *base = BN_bin2bn(out, 100, NULL);
    BIGNUM *exponent = BN_bin2bn(out, 3, NULL), *power = BN_new();
    return good && BN_mod_exp(power, base, exponent, modulus, scratch) &&
           BN_mod_exp_mont_consttime(power, base, exponent, modulus, scratch, NULL);
}

int main(void)
{
    use_gmp();
    return !use_openssl();
}
