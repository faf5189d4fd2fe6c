/* Hand-written assembly in GMP and OpenSSL. */
#include <gmp.h>
#include <openssl/bn.h>
#include <openssl/evp.h>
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

static int use_openssl(void)
{
    static unsigned char text[1 << 13], out[sizeof text + 64];
    const EVP_MD *digests[] = {EVP_sha1(), EVP_sha256(), EVP_sha512(), EVP_sha3_256(), EVP_md5()};
    const EVP_CIPHER *ciphers[] = {EVP_aes_128_cbc(), EVP_aes_256_gcm(), EVP_chacha20_poly1305()};
    int good = 1, size;
    for (size_t i = 0; i < 5; i++)
        good &= EVP_Digest(text, sizeof text, out, NULL, digests[i], NULL);
    for (size_t i = 0; i < 3; i++) {
        EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
        good &= EVP_EncryptInit(cipher, ciphers[i], out, out + 32);
        good &= EVP_EncryptUpdate(cipher, out, &size, text, sizeof text);
        EVP_CIPHER_CTX_free(cipher);
    }
    BN_CTX *scratch = BN_CTX_new();
    BIGNUM *modulus = BN_get_rfc2409_prime_1024(NULL), *base = BN_bin2bn(out, 100, NULL);
    BIGNUM *exponent = BN_bin2bn(out, 8, NULL), *power = BN_new();
    return good && BN_mod_exp(power, base, exponent, modulus, scratch) &&
           BN_mod_exp_mont_consttime(power, base, exponent, modulus, scratch, NULL);
}

int main(void)
{
    use_gmp();
    return !use_openssl();
}
